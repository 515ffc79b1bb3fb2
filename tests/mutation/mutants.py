"""Small changes to the source. All are built into the running process at once, and each has a switch."""

import ast
import builtins
import gc
import operator
from collections import Counter, defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

_SWAPS = {
    ast.Lt: ("lt", "le"),
    ast.LtE: ("le", "lt"),
    ast.Gt: ("gt", "ge"),
    ast.GtE: ("ge", "gt"),
    ast.Add: ("add", "sub"),
    ast.Sub: ("sub", "add"),
    "min": ("min", "max"),
    "max": ("max", "min"),
}
_OPERATIONS = vars(operator) | {"min": min, "max": max}

disturbed = set()  # names of the mutants that did, or would have done, something else than the source does
_switched_on, _modules = set(), []


class Mutant(NamedTuple):
    name: str  # it has no line number, so it outlasts edits elsewhere in the file
    path: Path
    function: str
    line: int


def _branches(node):
    """Find the conditions in a node, each with the values that it may be fixed at."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) if not isinstance(test, ast.BoolOp):
            return [(test, "always true"), (test, "always false")]
        case ast.comprehension(ifs=tests):
            return [(test, "always true") for test in tests if not isinstance(test, ast.BoolOp)]
        case ast.BoolOp(op=op, values=values):
            return [(value, "always true" if isinstance(op, ast.And) else "always false") for value in values]
    return []


def _changes(node):
    yield from _branches(node)
    match node:
        case ast.Compare(ops=[op]) if type(op) in _SWAPS:
            yield node, "off by one"
        case ast.BinOp(op=ast.Add() | ast.Sub()) | ast.Call(func=ast.Name(id="min" | "max")):
            yield node, "opposite"
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            yield node, "removed"


def _places(tree):
    members = [member for top in tree.body for member in (top.body if isinstance(top, ast.ClassDef) else [top])]
    for function in members:
        if isinstance(function, ast.FunctionDef) and function.name != "__init__":  # any use shows a missing attribute
            for inner in (inner for statement in function.body for inner in ast.walk(statement)):
                yield from ((function.name, node, change) for node, change in _changes(inner))


def _acts(name, differs=True):
    if differs:
        disturbed.add(name)
    return differs and name in _switched_on


def _fix(name, fixed, value):
    return fixed if _acts(name, bool(value) != fixed) else value


def _swap(name, right, wrong, *operands, **keywords):
    operands = [list(*operands)] if len(operands) == 1 else operands  # a generator can be read only once
    value = _OPERATIONS[right](*operands, **keywords)
    try:
        differs = _OPERATIONS[wrong](*operands, **keywords) != value
    except TypeError:
        differs = True
    return _OPERATIONS[wrong](*operands, **keywords) if _acts(name, differs) else value


def _call(function, *arguments, keywords=()):
    setattr(builtins, f"mutation{function.__name__}", function)
    nodes = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Name(f"mutation{function.__name__}", ast.Load()), nodes, list(keywords))


def _with_switch(node, name, change):
    match change, node:
        case "always true" | "always false", _:
            return _call(_fix, name, change == "always true", node)
        case "removed", _:
            return ast.If(_call(_acts, name), [ast.Pass()], [node])
        case _, ast.Compare(ops=[op]):
            return _call(_swap, name, *_SWAPS[type(op)], node.left, *node.comparators)
        case _, ast.BinOp():
            return _call(_swap, name, *_SWAPS[type(node.op)], node.left, node.right)
    return _call(_swap, name, *_SWAPS[node.func.id], *node.args, keywords=node.keywords)


def _compile(path):
    """Return a file's mutants, and its code with a switch for each."""
    tree, mutants, by_node, alike = ast.parse(path.read_text()), [], defaultdict(list), Counter()
    for function, node, change in _places(tree):
        name = f"{path} {function}: {change}: {ast.unparse(node)[:100]}"
        alike[name] += 1
        mutants.append(Mutant(f"{name} ({alike[name]})".removesuffix(" (1)"), path, function, node.lineno))
        by_node[node].append((mutants[-1].name, change))

    class Rewriter(ast.NodeTransformer):
        def visit(self, node):
            new = self.generic_visit(node)
            for name, change in sorted(by_node.get(node, ()), key=lambda each: each[1].startswith("always")):
                new = ast.copy_location(_with_switch(new, name, change), node)
            return new

    return mutants, compile(ast.fix_missing_locations(Rewriter().visit(tree)), path.resolve(), "exec")


def _codes_in(code):
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield (inner.co_filename, inner.co_qualname), inner
            yield from _codes_in(inner)


def install(paths):
    """Give new code to the files' functions in place, so that whoever has imported one gets it too."""
    mutants, codes = {}, {}
    for path in paths:
        _modules.append(import_module(".".join(path.with_suffix("").parts)))
        found, code = _compile(path)
        mutants |= {mutant.name: mutant for mutant in found}
        codes.update(_codes_in(code))
    gc.unfreeze()
    for function in gc.get_objects():
        if type(function) is FunctionType and "<" not in (code := function.__code__).co_qualname:
            function.__code__ = codes.get((code.co_filename, code.co_qualname), code)
    return mutants


def switch_on(names):
    _switched_on.update(names)
    disturbed.clear()
    for module in _modules:
        for each in vars(module).values():
            if type(each) is type(cache(int)) and each.__module__ == module.__name__:
                each.cache_clear()  # or a cached result would hide a mutant
