from tests.support.people import people, smtp  # noqa: F401
from tests.support.slack import slack  # noqa: F401
