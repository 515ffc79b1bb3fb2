"""Downloads. They are streamed, so that a million rows take no more memory than ten."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from engine.core.data import printable

# Spreadsheets read these as the start of a formula, in their full-width forms too.
FORMULA_STARTS = tuple("=+-@＝＋－＠")
CELL_LIMIT = 32_000
CHUNK_BYTES = 64 * 1024


def cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="seconds")
    text = printable(str(value), CELL_LIMIT)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) or text.startswith(("\t", "\r", "\n")) else text


def csv_download(name: str, header: Iterable[str], rows: Iterable[Sequence[object]]) -> StreamingHttpResponse:
    return download(name, "text/csv; charset=utf-8", _lines(chain([header], rows)))


def download(name: str, content_type: str, parts: Iterable[str]) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, name), "Cache-Control": "no-store"}
    return StreamingHttpResponse(parts, content_type=content_type, headers=headers)


def _lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    buffer = io.StringIO()
    buffer.write("\ufeff")  # without it, Excel does not read UTF-8
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    for row in rows:
        writer.writerow(map(cell, row))
        if buffer.tell() > CHUNK_BYTES:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()
