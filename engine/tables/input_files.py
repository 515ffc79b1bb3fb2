"""Read an input that comes as a file: JSON, YAML or a table. The page, the API and the command line all use this."""

import base64
import re
from pathlib import PurePath
from typing import Any

from engine.core.data import Json, printable
from engine.core.errors import Invalid, Problem
from engine.core.limits import INPUT_BYTES
from engine.tables.reader import read_table
from engine.tables.table import TableOptions, quoted
from engine.workflow.reader import read_document

_DOCUMENTS = (".json", ".yaml", ".yml")
_TABLES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods")
_OTHER_SHEETS = (".xlsb", ".numbers")
_OPENS_AS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_NOTHING_SAID = TableOptions()


def read_input(data: bytes, name: str, options: TableOptions = _NOTHING_SAID) -> Any:
    """Read a file by its name's ending. With an unknown ending, it is a table unless it opens as JSON does."""
    ending = PurePath(name).suffix.lower()
    name = printable(name, 200)
    if len(data) > INPUT_BYTES:
        raise Invalid([Problem(name, f"is larger than {INPUT_BYTES // 2**20} MB, the limit for an input.")])
    if ending in _OTHER_SHEETS:
        raise Invalid([Problem(name, f"{ending} files are not read. Save it as xlsx or CSV.")])
    if ending in _DOCUMENTS or (ending not in _TABLES and _OPENS_AS_JSON.match(data)):
        return read_document(data, name, limit=INPUT_BYTES)
    return read_table(data, name, options)


def read_files(files: Any) -> Json:
    """Read inputs from a request's `{INPUT: {"name": …, "base64": …, "options": {…}}}`."""
    if not isinstance(files, dict):
        raise Invalid([Problem("files", "must be an object that maps an input's name to a file.")])
    inputs, problems = {}, list[Problem]()
    for key, file in files.items():
        try:
            inputs[key] = _read_sent(file, f"files, {quoted(key)}")
        except Invalid as error:
            problems += error.problems
    if problems:
        raise Invalid(problems)
    return inputs


def _read_sent(file: Any, place: str) -> Any:
    if not (isinstance(file, dict) and isinstance(file.get("name"), str) and isinstance(file.get("base64"), str)):
        raise Invalid([Problem(place, 'needs "name" and "base64", both as text.')])
    if unknown := file.keys() - {"name", "base64", "options"}:
        raise Invalid([Problem(place, f'{quoted(min(unknown))} is not known here. Table options go under "options".')])
    try:
        data = base64.b64decode("".join(file["base64"].split()), validate=True)
    except ValueError:
        raise Invalid([Problem(place, "its content is not valid base64.")]) from None
    return read_input(data, file["name"], TableOptions.from_json(file.get("options") or {}))
