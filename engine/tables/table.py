"""The table that a file is read into, the options for reading it, and the problems found."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from engine.core.data import printable
from engine.core.errors import Invalid, Problem
from engine.core.limits import FAN_OUT_ITEMS
from engine.core.values import join_place

MOST_FILE_ROWS = FAN_OUT_ITEMS + 200  # with room for titles and the header


class Table(list[dict[str, str]]):
    """Rows of text by column name. As JSON it is a plain list; the attributes are for messages and previews."""

    def __init__(
        self,
        rows: Iterable[dict[str, str]] = (),
        *,
        source: str = "",
        row_numbers: Sequence[int] = (),
        columns: Sequence[str] = (),
        amount_columns: Sequence[str] = (),
        captions: Mapping[str, str] | None = None,
        notes: Sequence[str] = (),
        warnings: Sequence[str] = (),
    ) -> None:
        super().__init__(rows)
        self.source = source
        self.row_numbers = row_numbers  # as a spreadsheet counts them
        self.columns = columns
        self.amount_columns = amount_columns
        self.captions = captions or {}  # by column: the titles above it and its unit, which may name a currency
        self.notes = notes  # what was passed over, in sentences
        self.warnings = warnings  # what was assumed; the plan repeats these, so that approvers see them


class Row(NamedTuple):
    number: int
    cells: list[str]


class Stored(str):
    """A number that a workbook holds as a number, so its decimal mark is not in doubt."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (str(self),)  # several times quicker to pickle than the default


class FormattedText(str):
    """Text in a cell that is formatted as a currency. The sign counts if the text turns out to be an amount."""

    sign: str

    def __new__(cls, text: str, sign: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.sign = sign
        return cell


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    decimal: Literal["dot", "comma"] | None = None
    sheet: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    hidden_rows: Literal["include", "skip"] | None = None
    skip_rows: frozenset[int] = frozenset()
    keep_rows: frozenset[int] = frozenset()
    text_columns: frozenset[str] = frozenset()

    @classmethod
    def from_json(cls, given: Any) -> Self:
        """Read options from a form, a command line or a request. None and empty text mean "not said"."""
        if not isinstance(given, Mapping):
            raise Invalid("A table's options must be an object.")
        options, problems = {}, []
        for key, value in given.items():
            if key not in _READERS:
                problems.append(Problem(f"option {quoted(str(key))}", f"is not one of {', '.join(_READERS)}."))
            elif value not in (None, ""):
                try:
                    options[key] = _READERS[key](value)
                except ValueError as error:
                    problems.append(Problem(f"option {key}", str(error)))
        if problems:
            raise Invalid(problems)
        return cls(**options)


class Findings:
    """What reading a table found: problems refuse the file, and notes and warnings go with the table."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def problem(self, row: int | None, cause: str, column: str = "") -> None:
        place = join_place(self.source, f"row {row}" if row else "", printable(column, 60))
        self.problems.append(Problem(place, cause, line=row))

    def refusal(self, row: int | None, cause: str) -> Invalid:
        """Record a problem that makes it pointless to read on, and return the error to raise."""
        self.problem(row, cause)
        return self.invalid()

    def too_many_rows(self) -> Invalid:
        return self.refusal(None, f"has more than {FAN_OUT_ITEMS:,} rows. Split the file.")

    def invalid(self) -> Invalid:
        return Invalid(sorted(self.problems, key=lambda problem: problem.line or 0))


def quoted(text: str) -> str:
    return '"' + printable(" ".join(text.split()), 60) + '"'


def rows_text(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:10]))
    more = f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
    return f"{'row' if len(numbers) == 1 else 'rows'} {shown}{more}"


def column_name(heading: str) -> str:
    """Normalise a heading, so that every way of typing or saving a table gives the same rows."""
    return " ".join(heading.replace("\ufeff", "").replace("\u200b", "").split()).lower()


def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"must be {' or '.join(choices)}.")
        return str(value)

    return read


def _row_number(value: Any) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", str(value).strip()):
        raise ValueError(f"{quoted(str(value))} is not a row number; rows count from 1.")
    return int(value)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    return [part for part in str(value).split(",") if part.strip()]


def _encoding(value: Any) -> str:
    try:
        "a".encode(str(value))  # also refuses codecs that are not text encodings, such as zlib
    except (LookupError, ValueError):
        raise ValueError(f"{quoted(str(value))} is not a known encoding; utf-8 and windows-1250 are two.") from None
    return codecs.lookup(str(value)).name


_READERS: dict[str, Callable[[Any], Any]] = {
    "decimal": _one_of("dot", "comma"),
    "sheet": str,
    "header_row": _row_number,
    "encoding": _encoding,
    "hidden_rows": _one_of("include", "skip"),
    "skip_rows": lambda value: frozenset(map(_row_number, _listed(value))),
    "keep_rows": lambda value: frozenset(map(_row_number, _listed(value))),
    "text_columns": lambda value: frozenset(column_name(str(name)) for name in _listed(value)),
}
