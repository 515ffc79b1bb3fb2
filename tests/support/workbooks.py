"""Writes xlsx files, with the oddities that real ones have."""

import io
import zipfile
from dataclasses import dataclass
from xml.sax.saxutils import escape, quoteattr

from engine.tables.table import column_letters

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


@dataclass(frozen=True)
class Cell:
    """`stored` is the text between the value's tags, exactly; None leaves the value out."""

    stored: str | None
    format: str | int = 0
    formula: str = ""
    kind: str = "n"


class Hidden(list):
    """A hidden row, or a hidden sheet."""


def workbook(rows=None, *, from_1904=False, parts=None, **sheets):
    sheets = sheets or {"Sheet1": rows}
    strings, formats = {}, {0: 0}

    def cell(value, place):
        if isinstance(value, str):
            return f'<c r="{place}" t="s"><v>{strings.setdefault(value, len(strings))}</v></c>'
        if not isinstance(value, Cell):
            value = Cell(str(int(value)), kind="b") if isinstance(value, bool) else Cell(repr(value))
        inside = f"<f>{escape(value.formula)}</f>" if value.formula else ""
        inside += "" if value.stored is None else f"<v>{escape(value.stored)}</v>"
        return f'<c r="{place}" t="{value.kind}" s="{formats.setdefault(value.format, len(formats))}">{inside}</c>'

    def row(values, number):
        cells = (cell(value, f"{column_letters(at)}{number}") for at, value in enumerate(values) if value is not None)
        return f'<row r="{number}" hidden="{int(isinstance(values, Hidden))}">{"".join(cells)}</row>'

    files, listed, links = {}, "", [("sharedStrings", "sharedStrings.xml"), ("styles", "styles.xml")]
    for name, sheet in sheets.items():
        path, state = f"worksheets/sheet{len(links) - 1}.xml", "hidden" if isinstance(sheet, Hidden) else "visible"
        listed += f'<sheet name={quoteattr(name)} sheetId="{len(links)}" state="{state}" r:id="rId{len(links)}"/>'
        links.append(("worksheet", path))
        body = "".join(row(values, number) for number, values in enumerate(sheet, 1))
        files[f"xl/{path}"] = f'<worksheet xmlns="{MAIN}"><sheetData>{body}</sheetData></worksheet>'
    ids = {code: code if isinstance(code, int) else 164 + at for code, at in formats.items()}
    own = "".join(f'<numFmt numFmtId="{n}" formatCode={quoteattr(code)}/>' for code, n in ids.items() if n >= 164)
    styles = "".join(f'<xf numFmtId="{number}"/>' for number in ids.values())
    texts = "".join(f'<si><t xml:space="preserve">{escape(text)}</t></si>' for text in strings)
    files |= {
        "_rels/.rels": _links([("officeDocument", "xl/workbook.xml")]),
        "xl/_rels/workbook.xml.rels": _links(links),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{LINKS}"><workbookPr date1904="{int(from_1904)}"/>'
        f"<sheets>{listed}</sheets></workbook>",
        "xl/styles.xml": f'<styleSheet xmlns="{MAIN}"><numFmts>{own}</numFmts><cellXfs>{styles}</cellXfs></styleSheet>',
        "xl/sharedStrings.xml": f'<sst xmlns="{MAIN}">{texts}</sst>',
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in (files | (parts or {})).items():
            archive.writestr(path, text)
    return packed.getvalue()


def _links(links):
    each = (f'<Relationship Id="rId{n}" Type="{LINKS}/{kind}" Target="{to}"/>' for n, (kind, to) in enumerate(links))
    return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{"".join(each)}</Relationships>'
