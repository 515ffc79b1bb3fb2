from tests.console.cli.conftest import planpin  # noqa: F401
from tests.support.people import people, smtp  # noqa: F401
