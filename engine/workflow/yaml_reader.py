"""YAML read as JSON with comments: `no`, `007`, `1:30` and dates stay text, and aliases cannot multiply it."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from engine.core import limits
from engine.core.errors import Invalid, Problem
from engine.core.values import TOO_DEEP, read_float, shown, syntax_advice

_CONSTANTS = {"": None, "~": None} | {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,3999}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][+-]?[0-9]+)?")
_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_ALIAS_BYTES = limits.WORKFLOW_BYTES
_VALUE_BYTES = 8  # what a value weighs beside its text


class YamlReader:
    """Builds values from the parser's events, so that no limit waits for the whole file to be read."""

    def __init__(self, text: str, name: str, *, keep_lines: bool = False) -> None:
        self.name = name
        self.lines: dict[tuple[int, str | int], int] = {}  # by the id of a list or an object, and a key of it
        self._text = text
        self._keep_lines = keep_lines
        self._events: Iterator[Any] = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._bytes = 0
        self._alias_bytes = 0

    def read(self) -> Any:
        try:
            documents: list[Any] = []
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    if isinstance(event, yaml.ScalarEvent) and not event.value:
                        continue
                    if documents:
                        raise self._refusal(event, "a second document starts here. Keep one in each file.")
                    documents.append(self._value(event, 0))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = f"this is not valid YAML: {error.problem}{f' ({error.context})' if error.context else ''}."
            cause += syntax_advice(self._text, line) or _advice(error, self._text, line)
            cause = TOO_DEEP if "nesting depth" in cause else cause  # libyaml looks ahead, so it may notice first
            raise Invalid([Problem(f"{self.name}, line {line}", cause, line=line)]) from None
        except yaml.YAMLError as error:
            odd = _UNPRINTABLE.search(self._text)
            line = self._text.count("\n", 0, odd.start() if odd else 0) + 1
            cause = f"this is not valid YAML: {str(error).splitlines()[0]}. Remove that character."
            raise Invalid([Problem(f"{self.name}, line {line}", cause, line=line)]) from None
        if not documents:
            raise Invalid([Problem(self.name, "the file holds nothing but comments.")])
        return documents[0]

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag is not None and event.tag not in _TEXT_TAGS:
            raise self._refusal(event, f"the tag {shown(event.tag)} is not supported. Write a plain value.")
        before = self._bytes
        self._bytes += _VALUE_BYTES
        if isinstance(event, yaml.ScalarEvent):
            self._bytes += len(event.value)
            value = event.value if event.style or event.tag else _plain(event.value)
        elif depth >= limits.NESTING:
            raise self._refusal(event, TOO_DEEP)
        else:
            value = self._list(depth + 1) if isinstance(event, yaml.SequenceStartEvent) else self._object(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._bytes - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._refusal(event, f"the alias *{event.anchor} names no anchor that ends before it.")
        value, size = self._anchors[event.anchor]
        self._bytes += size
        self._alias_bytes += size
        if self._alias_bytes > _ALIAS_BYTES:
            raise self._refusal(event, f"aliases repeat more than the limit of {_ALIAS_BYTES >> 20} MB.")
        return value

    def _list(self, depth: int) -> list[Any]:
        entries: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._note(entries, len(entries), event)
            entries.append(self._value(event, depth))
        return entries

    def _object(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        merged: list[Any] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refusal(event, 'a key must be text. Put quotes around a template: "{{ctx.name}}".')
            if event.value in fields:
                raise self._refusal(event, repeated_key(event.value))
            self._bytes += len(event.value)
            value = self._value(next(self._events), depth)
            if event.value == "<<" and not event.style:
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(each, dict) for each in merged):
                    raise self._refusal(event, "<< merges objects only.")
            else:
                self._note(fields, event.value, event)
                fields[event.value] = value
        for each in merged:
            fields.update({key: value for key, value in each.items() if key not in fields})
        return fields

    def _note(self, container: object, key: str | int, event: Any) -> None:
        if self._keep_lines:
            self.lines[id(container), key] = event.start_mark.line + 1

    def _refusal(self, event: Any, cause: str) -> Invalid:
        line = event.start_mark.line + 1
        return Invalid([Problem(f"{self.name}, line {line}", cause, line=line)])


def _advice(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    """Say what to do about a syntax error, which the parser describes only in its own terms."""
    said = f"{error.problem} {error.context}"
    start = error.context_mark.line + 1 if error.context_mark else line
    here = text.split("\n", line)[:line][-1]
    if "escape" in said or "hexdecimal" in said:
        return " Double each backslash, or use single quotes."
    if "quoted scalar" in said:
        return f" Close the quotation mark that opens on line {start}."
    if "flow" in said:
        return f" Close the bracket that opens on line {start}, and put quotes around a template or other text in it."
    if "simple key" in said:
        return f" Line {start} needs a colon and a space after its key."
    if "any token" in said or "alias" in said or "anchor" in said or re.search(r": +(\S.*: |[{\"'])", here):
        return " Put the whole value in quotes."
    return (
        " Line it up with the keys that it belongs beside, and check that the line above has a space after its colon."
    )


def repeated_key(key: str) -> str:
    return f"the key {shown(key)} stands twice in one object. Keep one."


def _plain(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return read_float(text) if _FLOAT.fullmatch(text) else text
