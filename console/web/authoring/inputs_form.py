"""The form for a workflow's inputs, on the page that starts a run and on a schedule's.

An uploaded file rides along in the form from then on, so nothing is stored until there is a run and any server can
take the next step.
"""

import base64
import json
import re
import zlib
from contextlib import suppress
from dataclasses import fields
from typing import Any, TypeAlias

from django.core.files.uploadedfile import UploadedFile
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict

from console.web.authoring.fields import Input, as_typed, inputs_of
from console.web.authoring.previews import TablePreview
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.limits import INPUT_BYTES
from engine.tables.input_files import read_input
from engine.tables.table import Table, TableOptions, quoted
from engine.workflow.nodes import Workflow
from engine.workflow.reader import read_json

Files: TypeAlias = "MultiValueDict[str, UploadedFile[Any]]"

_LONGEST_SHOWN = 2000
_FLAG = re.compile(r"\(--([a-z-]+)[^)]*\)")
OPTION_LABELS = {field.name: field.name.replace("_", " ").capitalize() for field in fields(TableOptions)}


class Entry:
    """One input's controls, and what was put in them."""

    def __init__(self, wanted: Input, number: int, stored: Any) -> None:
        self.wanted, self.id = wanted, f"input-{number}"
        self.name = json.dumps(wanted.key)[1:-1].replace('\\"', "'")  # a browser would garble quotes and line breaks
        self.text = as_typed(wanted.default if stored is None else stored)
        self.too_long = wanted.takes_file and len(self.text) > _LONGEST_SHOWN
        if self.too_long or (wanted.kind == "list" and self.text == "[]"):
            self.text = ""
        self.file_name = self.carried = ""
        self.options: dict[str, str] = {}
        self.value: Any = stored
        self.problems: list[Problem] = []

    @property
    def choices(self) -> list[str]:
        return [as_typed(choice) for choice in self.wanted.choices]

    @property
    def has_lines(self) -> bool:
        return "\n" in self.text

    @property
    def preview(self) -> TablePreview | None:
        return TablePreview.of(self.value) if isinstance(self.value, Table) else None

    @property
    def said(self) -> str:
        return "; ".join(f"{OPTION_LABELS[option]}: {value}" for option, value in self.options.items() if value)

    def read(self, typed: QueryDict, files: Files) -> None:
        """Read the input from the form. A value of None leaves it to its default."""
        shown = self.text.replace("\r\n", "\n")
        self.text = typed.get(f"text.{self.name}", shown).replace("\r\n", "\n")
        try:
            if (data := self._file(typed, files)) is not None:
                self.value = read_input(data, self.file_name, TableOptions.from_json(self.options))
            elif self.text != shown:
                self.value = self._typed()
            if self.value is None and self.wanted.required:
                raise Invalid("Choose a file." if self.wanted.kind == "list" else "This is required.")
        except Invalid as error:
            self.value = None
            self.problems = [Problem(one.place, _FLAG.sub(_control_for, one.cause)) for one in error.problems]

    def _file(self, typed: QueryDict, files: Files) -> bytes | None:
        if not self.wanted.takes_file:
            return None
        if upload := files.get(f"file.{self.name}"):
            # A new file starts with no options: row numbers that were meant for another file would drop rows of this.
            data: bytes = upload.read(INPUT_BYTES + 1)
            self.file_name = upload.name or "upload"
            if len(data) <= INPUT_BYTES:
                self.carried = base64.b64encode(zlib.compress(data, 3)).decode()
            return data
        carried = typed.get(f"carried.{self.name}")
        if not carried or f"remove.{self.name}" in typed:
            return None
        try:
            packed = base64.b64decode(carried, validate=True)
            unpacker = zlib.decompressobj()
            data = unpacker.decompress(packed, INPUT_BYTES + 1)
            if not unpacker.eof:
                raise ValueError("cut short")
        except (ValueError, zlib.error):
            raise Invalid("The file did not come back whole. Choose it again.") from None
        self.carried = carried
        self.file_name = typed.get(f"file_name.{self.name}", "upload")
        self.options = {option: typed.get(f"{option}.{self.name}", "").strip() for option in OPTION_LABELS}
        return data

    def _typed(self) -> Any:
        kind, text = self.wanted.kind, self.text.strip()
        if kind == "text":
            return None if not text and self.wanted.required else self.text
        if not text:
            if kind == "number" and self.wanted.default is not None:
                raise Invalid(f"Enter a number. The default is {as_typed(self.wanted.default)}.")
            return None
        if kind == "choice":
            if self.text not in self.choices:
                raise Invalid(f"{quoted(text)} is not one of the choices.")
            return self.wanted.choices[self.choices.index(self.text)]
        if kind in ("list", "object") or (text[0] in "[{" and not text.startswith("{{")):
            return read_json(text.encode(errors="surrogatepass"), self.wanted.label, INPUT_BYTES)
        with suppress(Invalid):
            value = read_json(text.encode(errors="surrogatepass"), "", _LONGEST_SHOWN)
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if is_number if kind == "number" else as_typed(value) == text:  # 19.90 and 1e5 keep their spelling
                return value
        if kind == "number":
            raise Invalid(f"{quoted(text)} is not a number. Write plain digits with a dot, such as 1200.50.")
        return self.text


def _control_for(flag: re.Match[str]) -> str:
    """Replace a command-line flag in the table reader's message with the page's control for it."""
    label = OPTION_LABELS.get(flag[1].replace("-", "_"))
    return f"(“{label}”, below)" if label else flag[0]


class InputsForm:
    def __init__(self, workflow: Workflow, stored: Json | None = None) -> None:
        stored = stored or {}
        self.entries = [
            Entry(wanted, number, stored.get(wanted.key)) for number, wanted in enumerate(inputs_of(workflow))
        ]

    def read(self, typed: QueryDict, files: Files) -> Json | None:
        """Return the inputs, or None if an entry has problems to show."""
        for entry in self.entries:
            entry.read(typed, files)
        if any(entry.problems for entry in self.entries):
            return None
        return {entry.wanted.key: entry.value for entry in self.entries if entry.value is not None}
