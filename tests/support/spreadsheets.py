"""Save rows with the libraries that people's programs use. Text that starts with `=` is a formula."""

import io
from typing import NamedTuple

import openpyxl
import xlsxwriter
import xlwt
from odf import number, opendocument, style, table, text

from tests.support.workbooks import Hidden


class Formatted(NamedTuple):
    """A number or a text in a cell that is formatted as a currency."""

    value: float | str
    sign: str


def _cells(rows):
    for row, values in enumerate(rows):
        for column, value in enumerate(values):
            value, sign = value if isinstance(value, Formatted) else (value, "")
            yield row, column, value, f"#,##0.00\\ [${sign}]" if sign else "General"


def _saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def with_openpyxl(rows):
    book = openpyxl.Workbook()
    for row, column, value, code in _cells(rows):
        book.active.cell(row + 1, column + 1, value).number_format = code
        book.active.row_dimensions[row + 1].hidden = isinstance(rows[row], Hidden)
    return _saved(book.save)


def with_xlsxwriter(rows):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for row, column, value, code in _cells(rows):
            sheet.write(row, column, value, book.add_format({"num_format": code}))
            sheet.set_row(row, options={"hidden": isinstance(rows[row], Hidden)})
    return file.getvalue()


def with_xlwt(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet1")
    for row, column, value, code in _cells(rows):
        written = xlwt.Formula(value[1:]) if str(value).startswith("=") else value
        sheet.write(row, column, written, xlwt.easyxf(num_format_str=code))
        sheet.row(row).hidden = isinstance(rows[row], Hidden)
    return _saved(book.save)


def with_odfpy(rows):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Sheet1")
    for values in rows:
        row = table.TableRow(visibility="collapse" if isinstance(values, Hidden) else "visible")
        for value in values:
            row.addElement(_ods_cell(book, *value) if isinstance(value, Formatted) else _ods_cell(book, value))
        sheet.addElement(row)
    book.spreadsheet.addElement(sheet)
    return _saved(book.save)


def _ods_cell(book, value, sign=""):
    if isinstance(value, str) and value.startswith("="):
        return table.TableCell(formula=f"of:{value}")
    cell = (
        table.TableCell(valuetype="string")
        if isinstance(value, str)
        else table.TableCell(valuetype="float", value=value)
    )
    cell.addElement(text.P(text=str(value)))
    if sign:
        name = f"s{len(book.automaticstyles.childNodes)}"
        currency = number.CurrencyStyle(name=f"n{name}")
        currency.addElement(number.Number(decimalplaces=2, minintegerdigits=1))
        currency.addElement(number.CurrencySymbol(text=sign))
        book.styles.addElement(currency)
        # As LibreOffice saves an accounting format: the sign is in a style that the cell's own style points to.
        outer = number.TextStyle(name=f"t{name}")
        outer.addElement(style.Map(condition="value()>0", applystylename=f"n{name}"))
        book.styles.addElement(outer)
        book.automaticstyles.addElement(style.Style(name=name, family="table-cell", datastylename=f"t{name}"))
        cell.setAttribute("stylename", name)
    return cell


WRITERS = [with_openpyxl, with_xlsxwriter, with_xlwt, with_odfpy]
