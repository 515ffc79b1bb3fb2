"""CSV and TSV: find the separator, and split the text into rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import chardet

from engine.core.values import without_code_fence
from engine.tables.amounts import is_number
from engine.tables.table import MOST_FILE_ROWS, Findings, Row, TableOptions, quoted

# One-byte encodings cannot be told apart for sure in a list of names, so the usual one alone is ever chosen.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "ascii"]
_RIVALS = ["mac-roman", "gb18030", *(f"cp{page}" for page in (850, 932, 1250, 1251, 1252, 1253, 1254, 1255, 1257))]
_RIVAL_ODDS = 3  # on a single Western name, chardet favours a rival by up to about this much
_ACCENTED_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*")
_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*(?:\r\n|\r|\n)', re.IGNORECASE)
# On a tie the earlier one wins: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;|,"
_SAMPLE_CHARACTERS = 200_000
_SAMPLE_ROWS = 200
_SAMPLE_WORDS = 2000


def read_rows(data: bytes, options: TableOptions, findings: Findings) -> list[Row]:
    """Return the rows that hold anything. A `sep=` line is not counted, as a spreadsheet does not show it."""
    text = without_code_fence(_decode(data, options.encoding, findings).removesuffix("\x1a"))
    if hint := _HINT.match(text):
        text, separator = text[hint.end() :], hint[1]
    else:
        separator = _separator_of(text[:_SAMPLE_CHARACTERS])
    has_nul, rows = "\0" in text, []
    for number, cells in _records(text, separator, padded=_is_padded(text, separator)):
        if number in options.skip_rows:
            rows.append(Row(number, [] if cells is None else cells))
        elif cells is None:
            cause = "has a quotation mark that does not close at the end of a cell, or a cell too long to read."
            findings.problem(number, f'{cause} Inside a quoted cell, write a quotation mark twice ("").')
        elif has_nul and any("\0" in cell for cell in cells):
            findings.problem(number, "holds a NUL character, so this may not be a text file. Remove it.")
        elif "".join(cells).strip():
            if number not in options.keep_rows and _swallows_rows(cells, separator):
                findings.problem(
                    number,
                    "has a quoted cell that seems to run on over whole rows. Close the quotation mark, or if it is"
                    f" one cell, keep the row (--keep-rows {number}).",
                )
            rows.append(Row(number, cells))
        if len(rows) + len(findings.problems) > MOST_FILE_ROWS:
            raise findings.too_many_rows()
    return rows


def _decode(data: bytes, encoding: str | None, findings: Findings) -> str:
    way_out = "Save the file as CSV UTF-8, or name its encoding (--encoding)."
    used = (
        encoding or chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"] or "utf-8"
    )
    try:
        text = data.decode(used).lstrip("\ufeff")
    except UnicodeError as error:
        row = data.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else None
        raise findings.refusal(row, f"has bytes that are not {used}. {way_out}") from None
    if not encoding and used == "Windows-1252" and (letter := re.search(r"[^\0-\x7f]", text)):
        sample = quoted(text[max(letter.start() - 10, 0) : letter.end() + 10])
        if rival := _likelier_encoding(data):
            raise findings.refusal(None, f"may be {rival}: as Windows-1252 it reads {sample}. {way_out}")
        findings.warnings.append(f"It was read as Windows-1252, which gives {sample}. Is that garbled? {way_out}")
    return text


def _likelier_encoding(data: bytes) -> str | None:
    """Name the encoding that chardet finds much likelier than Windows-1252, if there is one.

    It is shown only the words with accents: in a whole table, ids and digits drown them.
    """
    words = [word for word in dict.fromkeys(_ACCENTED_WORD.findall(data)) if len(word) > 2][:_SAMPLE_WORDS]
    if any(chardet.detect(word, include_encodings=["utf-8", "cp1252"])["encoding"] == "utf-8" for word in words):
        return "UTF-8 with some bytes of another encoding"
    sample = b" %s " % b" ".join(words).replace(b"\xa0", b" ")
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_RIVALS) if words else []
    odds = {guess["encoding"]: guess["confidence"] for guess in guesses if guess["encoding"]}
    alike = {name for name in odds if sample.decode(name, "replace") == sample.decode("cp1252")}
    bar = _RIVAL_ODDS * max((odds[name] for name in alike), default=0)
    return next((name for name in odds if odds[name] > bar), None)


def _records(text: str, separator: str, *, padded: bool) -> Iterator[tuple[int, list[str] | None]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=padded, strict=True)
    number = 0
    while True:
        number += 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield number, None


def _separator_of(sample: str) -> str:
    lines = [line for line in sample.splitlines()[:_SAMPLE_ROWS] if line.strip()]
    if lines and not set(lines[0]) & set(_SEPARATORS) and all(map(is_number, lines[1:])):
        return "\t"  # one column of numbers, whose commas are their own
    fits = {separator: _fit(sample, separator) for separator in _SEPARATORS}
    best = max(fits, key=lambda separator: fits[separator])
    return best if fits[best] > (False, 0) else ","


def _fit(sample: str, separator: str) -> tuple[bool, int]:
    """Score a separator: whether it splits most rows, and how evenly it splits those from the likely header down."""
    records = islice(_records(sample, separator, padded=True), _SAMPLE_ROWS)
    widths = [len(cells) for _, cells in records if cells and "".join(cells).strip()]
    split = [width for width in widths if width > 1]
    if not split:
        return False, 0
    usual = Counter(split).most_common(1)[0][0]
    below = widths[widths.index(usual) :]
    if len(split) * 2 < len(widths) and (len(below) < 2 or 1 in below):
        return False, 0
    return True, 2 * below.count(usual) - len(below)


def _is_padded(text: str, separator: str) -> bool:
    """Whether a space follows every separator of the first rows, so that it belongs to the layout."""
    lines = [line.rstrip(separator + " ") for line in text[:4000].splitlines()[:-1] or [text[:4000]]]
    unquoted = "".join(re.sub(rf'{re.escape(separator)}?"[^"]*"', "x", line) for line in lines[:10])
    return separator + " " in unquoted and not re.search(re.escape(separator) + r"[^ ,;\t|]", unquoted)


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether two stray quotation marks have made one cell of several rows, which would then vanish."""
    joined = separator.join(cells)
    if len(cells) < 3 or ("\n" not in joined and "\r" not in joined):
        return False
    return all(line.count(separator) >= len(cells) - 1 for line in re.split(r"[\r\n]+", joined))
