import pytest

from engine.core.errors import Invalid
from engine.tables.reader import read_table
from engine.tables.table import TableOptions


@pytest.fixture(autouse=True)
def in_this_process(request, monkeypatch):
    """Starting a process for each workbook would take most of these tests' time."""
    if not request.node.get_closest_marker("processes"):
        monkeypatch.setattr("engine.tables.workbook.call_capped", lambda function, *args: function(*args))


@pytest.fixture(scope="session")
def read():
    def read(content, **options):
        data = content.encode() if isinstance(content, str) else content
        return read_table(data, "rows", TableOptions.from_json(options))

    return read


@pytest.fixture(scope="session")
def refusal(read):
    """The lines of the message that a file is refused with."""

    def refusal(content, **options):
        with pytest.raises(Invalid) as refused:
            read(content, **options)
        return str(refused.value).splitlines()

    return refusal
