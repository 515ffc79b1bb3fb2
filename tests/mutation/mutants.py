"""Small changes to the source, and putting them into the functions of a running process."""

import ast
import builtins
import gc
import operator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType

_BOUNDARY = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_OPPOSITE = {ast.Add: ast.Sub, ast.Sub: ast.Add, "min": "max", "max": "min"}


@dataclass(frozen=True)
class Mutant:
    path: Path
    place: int  # of its node, in the order of `ast.walk`
    change: str
    function: str
    line: int
    source: str

    def __str__(self):
        return f"{self.path}:{self.line} {self.function}: {self.change}: {self.source}"


def _branches(node):
    """The conditions in a node, each with the values that it may be fixed at."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) if not isinstance(test, ast.BoolOp):
            return [(test, "always true"), (test, "always false")]
        case ast.comprehension(ifs=tests):
            return [(test, "always true") for test in tests if not isinstance(test, ast.BoolOp)]
        case ast.BoolOp(op=op, values=values):
            return [(value, "always true" if isinstance(op, ast.And) else "always false") for value in values]
    return []


def _changes(node):
    yield from ((test, change) for test, change in _branches(node) if not isinstance(test, ast.NamedExpr))
    match node:
        case ast.Compare(ops=[op]) if type(op) in _BOUNDARY:
            yield node, "off by one"
        case ast.BinOp(op=ast.Add() | ast.Sub()) | ast.Call(func=ast.Name(id="min" | "max")):
            yield node, "opposite"
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            yield node, "removed"


def mutants_of(path):
    tree = ast.parse(path.read_text())
    places = {node: place for place, node in enumerate(ast.walk(tree))}
    members = [member for top in tree.body for member in (top.body if isinstance(top, ast.ClassDef) else [top])]
    return [
        Mutant(path, places[node], change, function.name, node.lineno, ast.unparse(node)[:100])
        for function in members
        if isinstance(function, ast.FunctionDef) and function.name != "__init__"  # any use shows a missing attribute
        for statement in function.body
        for inner in ast.walk(statement)
        for node, change in _changes(inner)
    ]


def _mutated(node, mutant):
    match mutant.change, node:
        case "always true" | "always false", _:
            return ast.Constant(mutant.change == "always true")
        case "off by one", _:
            node.ops = [_BOUNDARY[type(node.ops[0])]()]
        case "opposite", ast.BinOp():
            node.op = _OPPOSITE[type(node.op)]()
        case "opposite", _:
            node.func.id = _OPPOSITE[node.func.id]
        case _:
            return ast.Pass()
    return node


def _rewrite(path, mutants, rewrite):
    """Gives new code to the file's functions as they are, so that whoever has imported one gets the change too."""
    tree = ast.parse(path.read_text())
    nodes, by_node = list(ast.walk(tree)), {}
    for mutant in sorted(mutants, key=lambda mutant: mutant.change != "off by one"):
        by_node.setdefault(nodes[mutant.place], []).append(mutant)

    class Rewriter(ast.NodeTransformer):
        def visit(self, node):
            new = self.generic_visit(node)
            for mutant in by_node.get(node, ()):
                new = ast.copy_location(rewrite(new, mutant), node)
            return new

    name = str(path.resolve())
    codes = dict(_codes_in(compile(ast.fix_missing_locations(Rewriter().visit(tree)), name, "exec")))
    for function in _functions_of(name):
        function.__code__ = codes[function.__code__.co_qualname]


def _codes_in(code):
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner.co_qualname, inner
            yield from _codes_in(inner)


_functions = []


def _functions_of(filename):
    if not _functions:
        gc.unfreeze()
        _functions.extend(each for each in gc.get_objects() if type(each) is FunctionType)
    return [each for each in _functions if each.__code__.co_filename == filename and "<" not in each.__qualname__]


def apply(mutant):
    _rewrite(mutant.path, [mutant], _mutated)


def restore(path):
    _rewrite(path, [], None)


def watch(mutants, disturbed):
    """Leaves the code doing what it did, but adds to the set `disturbed` each mutant that would have done otherwise."""

    def note(number, value=None, differs=True):
        if differs:
            disturbed.add(mutants[number])
        return value

    def compare(number, name, left, right):
        return note(number, getattr(operator, name)(left, right), left == right)

    def branch(number, fixed, value):
        return note(number, value, bool(value) != fixed)

    def call(function, *arguments):
        known = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
        setattr(builtins, f"mutation_{function.__name__}", function)
        return ast.Call(ast.Name(f"mutation_{function.__name__}", ast.Load()), known, [])

    def watched(node, mutant):
        number = numbers[mutant]
        if mutant.change == "off by one":
            name = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}[type(node.ops[0])]
            return call(compare, number, name, node.left, *node.comparators)
        if mutant.change == "removed":
            return ast.If(call(note, number, True), [node], [])
        if mutant.change == "opposite":
            return call(note, number, node)
        return call(branch, number, mutant.change == "always true", node)

    numbers = {mutant: number for number, mutant in enumerate(mutants)}
    for path in {mutant.path for mutant in mutants}:
        _rewrite(path, [mutant for mutant in mutants if mutant.path == path], watched)
