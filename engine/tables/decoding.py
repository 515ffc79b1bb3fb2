"""From the bytes of a text table to its text."""

import codecs
import re

from engine.tables.table import Findings, quoted

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]")
# What other encodings look like when read as Windows-1252: a run of accented letters, an accented capital after a
# small letter, or a symbol inside a word.
_GARBLED = re.compile(r"[À-ÿ]{4}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[^\W\d_][‚ƒ„†‡ˆ‰‹˜›¡-¨ª¬¯±-³µ¶¸¹¼-¿][^\W\d_]|[‚ƒ„†‡ˆ‰‹˜›¯¸][À-ÿ]")
_WAY_OUT = "Save the file as CSV UTF-8, or name its encoding (--encoding)."


def decode(data: bytes, encoding: str | None, findings: Findings) -> str:
    stated = next((name for mark, name in _MARKS if data.startswith(mark)), encoding) or _wide_encoding(data)
    try:
        return data.decode(stated or "utf-8").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if stated or _UTF8_LETTER.search(data):
            before = data[: error.start].decode(stated or "utf-8", "replace")
            raise findings.refusal(
                _row_after(before), f"has bytes that are not {stated or 'utf-8'}. {_WAY_OUT}"
            ) from None
    except UnicodeError:
        raise findings.refusal(None, f"cannot be read as {stated}. {_WAY_OUT}") from None
    return _western(data, findings)


def _wide_encoding(data: bytes) -> str | None:
    """UTF-16 with no byte-order mark shows as a zero beside most bytes."""
    start = data[:400]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) * 4 > len(start) > min(even, odd) * 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _western(data: bytes, findings: Findings) -> str:
    text = data.decode("cp1252", "replace")
    if odd := _GARBLED.search(text) or re.search("\ufffd", text):
        sample = quoted(text[max(odd.start() - 8, 0) : odd.end() + 8])
        cause = f"is not UTF-8, and as Windows-1252 it reads {sample}. {_WAY_OUT}"
        raise findings.refusal(_row_after(text[: odd.start()]), cause)
    findings.notes.append("The file is not UTF-8 and was read as Windows-1252.")
    return text


def _row_after(text: str) -> int:
    outside_quotes = "x".join(text.split('"')[::2])
    return len(re.findall(r"\r\n|\r|\n", outside_quotes)) + 1
