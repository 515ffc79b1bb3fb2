"""Read JSON or YAML as plain values, strictly and within the limits."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.values import TOO_DEEP, check_value, read_float, syntax_advice, without_code_fence
from engine.workflow.yaml_reader import YamlReader, repeated_key


class _RepeatedKey(Exception):
    pass


def read_document(data: bytes, name: str, limit: int = limits.WORKFLOW_BYTES) -> Any:
    """Read JSON or YAML, told apart by the name's ending or else by the first character."""
    text = read_text(data, name, limit)
    ending = name.rpartition(".")[2].lower()
    if ending == "json" or (ending not in ("yaml", "yml") and text.lstrip()[0] in "{["):
        return _checked(_json(text, name), name)
    return read_yaml(text, name)


def read_yaml(text: str, name: str) -> Any:
    return _checked(YamlReader(text, name).read(), name)


def read_json(data: bytes, name: str, limit: int) -> Any:
    return _checked(_json(read_text(data, name, limit), name), name)


def too_large(name: str, limit: int) -> Invalid:
    size = f"{limit >> 20} MB" if limit >= 1 << 20 else f"{limit:,} bytes"
    return Invalid([Problem(name, f"it is larger than the limit of {size}.")])


def read_text(data: bytes, name: str, limit: int) -> str:
    if len(data) > limit:
        raise too_large(name, limit)
    encoding = json.detect_encoding(data)
    try:
        text = without_code_fence(codecs.decode(data, encoding).lstrip("\ufeff"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"this is not {encoding.upper().removesuffix('-SIG')} text. Save the file as UTF-8."
        raise Invalid([Problem(f"{name}, line {line}", cause, line=line)]) from None
    if not text.strip():
        raise Invalid([Problem(name, "it is empty.")])
    return text


def _json(text: str, name: str) -> Any:
    try:
        return json.loads(text, parse_float=read_float, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        line = error.lineno if "\n" in text else text.count("\r", 0, error.pos) + 1
        cause = f"this is not valid JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}."
        cause += syntax_advice(text, line)
        raise Invalid([Problem(f"{name}, line {line}, column {error.colno}", cause, line=line)]) from None
    except RecursionError:
        raise Invalid([Problem(name, TOO_DEEP)]) from None
    except ValueError:
        raise Invalid([Problem(name, "a number has more than 4,000 digits. Write it as text.")]) from None
    except _RepeatedKey as error:
        cause = repeated_key(error.args[0])
    # Python's JSON parser does not say where; YAML's, which reads nearly all JSON, does.
    try:
        YamlReader(text[: limits.WORKFLOW_BYTES], name).read()
    except Invalid as located:
        if located.problems[0].cause == cause:
            raise
    raise Invalid([Problem(name, cause)])


def _object(pairs: list[tuple[str, Any]]) -> Json:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


def _checked(value: Any, name: str) -> Any:
    if problems := check_value(value, name):
        raise Invalid(problems)
    return value


def with_lines(error: Invalid, data: bytes) -> Invalid:
    """Add to each mistake the line of the workflow's file that it is about, where that can be told."""
    try:
        reader = YamlReader(read_text(data, "", limits.WORKFLOW_BYTES), "", keep_lines=True)
        document = reader.read()
    except Invalid:
        return error
    if not isinstance(document, dict):
        return error
    spec = document["engine_spec"] if isinstance(document.get("engine_spec"), dict) else document
    nodes = spec["nodes"] if isinstance(spec.get("nodes"), list) else []
    positions = {str(node.get("id")): index for index, node in enumerate(nodes) if isinstance(node, dict)}

    def line_of(problem: Problem) -> int | None:
        steps: list[str | int] = list(re.split(r", |\.", problem.place.rpartition('", ')[2]))
        if numbered := re.match(r"node (\d+)", problem.place):
            steps = ["nodes", int(numbered[1]) - 1, *steps[1:]]
        elif problem.node is not None:
            position = positions.get(problem.node, positions.get(problem.node.partition("/")[0]))
            if position is None:
                return None
            if steps == ["action"]:
                steps = ["action_id" if "action_id" in nodes[position] else "verb"]
            in_args = isinstance(nodes[position].get("args"), dict) and steps[-1] in nodes[position]["args"]
            steps = ["nodes", position, *(["args", steps[-1]] if in_args else steps)]
        return _deepest_line(reader, spec, steps) or _deepest_line(reader, document, steps)

    return Invalid(replace(problem, line=problem.line or line_of(problem)) for problem in error.problems)


def line_finder(data: bytes) -> Callable[[Sequence[str | int]], int | None]:
    """Make a function that gives the line of a path of keys in a document, or of as much of the path as is there."""
    try:
        reader = YamlReader(read_text(data, "", limits.WORKFLOW_BYTES), "", keep_lines=True)
        return partial(_deepest_line, reader, reader.read())
    except Invalid:
        return lambda _: None


def _deepest_line(reader: YamlReader, value: Any, steps: Sequence[str | int]) -> int | None:
    line = None
    for step in steps:
        if (id(value), step) not in reader.lines:
            break
        line, value = reader.lines[id(value), step], value[step]
    return line
