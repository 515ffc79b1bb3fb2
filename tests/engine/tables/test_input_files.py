from base64 import b64encode

import pytest

from engine.core.errors import Invalid
from engine.tables.input_files import read_files, read_input
from tests.support.workbooks import workbook


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("rows.json", b'[{"id": "007"}]'),
        ("ROWS.YML", b'- id: "007"'),
        ("rows.csv", b"id\n007"),
        ("stdin", b' [{"id": "007"}]'),
        ("export.txt", b"id\n007"),
        ("misnamed.csv", workbook([["id"], ["007"]])),
    ],
)
def test_a_file_is_read_as_what_it_is(name, data):
    assert read_input(data, name) == [{"id": "007"}]


def test_a_request_carries_files_with_their_options():
    file = {"name": "may.csv", "base64": b64encode(b"id;amount\na;1,200").decode(), "options": {"decimal": "dot"}}
    rows = read_files({"rows": file})["rows"]
    assert (rows, rows.source) == ([{"id": "a", "amount": "1200"}], "may.csv")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "must be an object"),
        ({"rows": "text"}, "needs"),
        ({"rows": {"name": "a.csv", "base64": "é"}}, "not valid base64"),
        ({"rows": {"name": "a.csv", "base64": "", "decimal": "dot"}}, '"options"'),
        ({"rows": {"name": "a.xlsb", "base64": ""}}, "Save it as xlsx or CSV"),
    ],
)
def test_a_malformed_file_in_a_request_is_refused(files, cause):
    with pytest.raises(Invalid, match=cause):
        read_files(files)
