"""An xlsx file's parts: its sheets, shared text and number formats.

Read with expat, because the libraries that are fast enough tell nothing of hidden rows, of formulas with no stored
value or of the currency in a cell's format.
"""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from xml.parsers import expat

from engine.core.limits import FAN_OUT_ITEMS, INPUT_BYTES
from engine.tables.formats import BUILT_IN, writer_for
from engine.tables.sheet import SheetReader, TooLarge, unescape
from engine.tables.table import Findings, Row, TableOptions, quoted, rows_text

Attributes = dict[str, str]
_DAMAGE = (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, LookupError, ValueError, RuntimeError, OSError)
_LIMIT = f"{INPUT_BYTES // 2**20} MB"


def read_rows(data: bytes, options: TableOptions, findings: Findings) -> list[Row]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile never yields more than a part declares, so the declared sizes are a true bound.
            if sum(part.file_size for part in archive.infolist()) > INPUT_BYTES:
                raise TooLarge
            book = _Workbook(archive)
            sheet = book.read(_choose_sheet(book, options, findings))
    except TooLarge:
        cause = f"unpacks to more than {_LIMIT} or {FAN_OUT_ITEMS:,} rows, the limit for an input. Split the file."
        raise findings.refusal(None, cause) from None
    except _DAMAGE:
        raise findings.refusal(None, "is damaged, or is not an xlsx workbook. Save it again as xlsx or CSV.") from None
    hidden = [number for number in sheet.hidden if number not in options.skip_rows]
    left_out = set(hidden) if options.hidden_rows == "skip" else set()
    if hidden and options.hidden_rows:
        findings.notes.append(f"Hidden and {'left out' if left_out else 'read'}, as asked: {rows_text(hidden)}.")
    for number in () if options.hidden_rows else hidden:
        findings.problem(number, "is hidden or filtered out. Say whether it counts (--hidden-rows include or skip).")
    for number, column, cause in sheet.bad_cells:
        if number not in options.skip_rows and number not in left_out and number >= (options.header_row or 0):
            findings.problem(number, cause, f"column {column}")
    return [row for row in sheet.rows if row.number not in left_out]


def _choose_sheet(book: "_Workbook", options: TableOptions, findings: Findings) -> str:
    if options.sheet:
        wanted = options.sheet.strip().casefold()
        names = [name for name in book.sheets if name.strip().casefold() == wanted]
        if options.sheet not in book.sheets and len(names) != 1:
            cause = f"has no sheet {quoted(options.sheet)}. Its sheets are {', '.join(map(quoted, book.sheets))}."
            raise findings.refusal(None, cause)
        name = options.sheet if options.sheet in book.sheets else names[0]
    else:
        names = list(book.sheets)
        if len(names) > 1:
            names = [name for name in names if book.read(name, glance=True).rows] or names[:1]
        if len(names) > 1:
            listed = ", ".join(quoted(name) + (" (hidden)" if name in book.hidden else "") for name in names)
            raise findings.refusal(None, f"has {len(names)} sheets with data: {listed}. Say which to read (--sheet).")
        name = names[0]
    if len(book.sheets) > 1:
        findings.notes.append(f"The sheet {quoted(name)} was read.")
    return name


class _Workbook:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        main = next(path for kind, path in [*self._links("").values(), ("", "")] if kind in ("officeDocument", ""))
        links = self._links(main)
        parts = dict(links.values())
        self.sheets: dict[str, str] = {}
        self.hidden: set[str] = set()
        from_1904 = False
        for tag, attributes in self._elements(main):
            if tag == "workbookPr":
                from_1904 = attributes.get("date1904") in ("1", "true")
            elif tag == "sheet":
                kind, path = links[next((value for key, value in attributes.items() if key.endswith(":id")), "")]
                if kind == "worksheet":
                    self.sheets[attributes["name"]] = path
                if attributes.get("state", "visible") != "visible":
                    self.hidden.add(attributes["name"])
        self.strings = self._strings(parts["sharedStrings"]) if "sharedStrings" in parts else []
        codes = (self._format_codes(parts["styles"]) if "styles" in parts else []) or ["General"]
        self.writer = cache(lambda style: writer_for(codes[int(style)], from_1904=from_1904))

    def read(self, name: str, *, glance: bool = False) -> SheetReader:
        """A `glance` stops soon after the first row that holds anything."""
        sheet = SheetReader(self.strings, self.writer)
        for _ in self._parse(self.sheets[name], sheet.start, sheet.end, sheet.text):
            if glance and sheet.rows:
                break
        return sheet

    def _parse(
        self,
        path: str,
        start: Callable[[str, Attributes], None],
        end: Callable[[str], None] | None = None,
        text: Callable[[str], None] | None = None,
    ) -> Iterator[None]:
        """Feeds a part to the handlers, pausing after each chunk."""
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text
        parser.StartDoctypeDeclHandler = _refuse_entities
        with self.archive.open(path) as part:
            while chunk := part.read(1 << 18):
                parser.Parse(chunk, False)
                yield
        parser.Parse(b"", True)

    def _elements(self, path: str) -> Iterator[tuple[str, Attributes]]:
        found: list[tuple[str, Attributes]] = []
        for _ in self._parse(path, lambda tag, attributes: found.append((tag.rpartition(":")[2], attributes))):
            yield from found
            found.clear()
        yield from found

    def _links(self, path: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that the part at `path` refers to, by id."""
        folder, name = posixpath.split(path)
        return {
            link["Id"]: (
                link["Type"].rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/"),
            )
            for tag, link in self._elements(posixpath.join(folder, "_rels", f"{name}.rels"))
            if tag == "Relationship"
        }

    def _strings(self, path: str) -> list[str]:
        strings: list[str] = []
        pieces: list[str] = []
        inside: set[str] = set()

        def end(tag: str) -> None:
            inside.discard(tag := tag.rpartition(":")[2])
            if tag == "si":
                strings.append(unescape("".join(pieces)))
                pieces.clear()

        def text(piece: str) -> None:
            if "t" in inside and "rPh" not in inside:  # rPh is a guide to pronunciation
                pieces.append(piece)

        for _ in self._parse(path, lambda tag, _: inside.add(tag.rpartition(":")[2]), end, text):
            pass
        return strings

    def _format_codes(self, path: str) -> list[str]:
        """Each cell style's number format."""
        formats, used, section = dict(BUILT_IN), [], ""
        for tag, attributes in self._elements(path):
            if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
                section = tag
            elif (section, tag) == ("numFmts", "numFmt"):
                formats[int(attributes["numFmtId"])] = attributes["formatCode"][:255]
            elif (section, tag) == ("cellXfs", "xf"):
                used.append(int(attributes.get("numFmtId", 0)))
        return [formats.get(number, "General") for number in used]


def _refuse_entities(*_: object) -> None:
    raise ValueError("No workbook has a document type, and its entities could expand without end.")
