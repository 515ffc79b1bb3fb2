from tests.support.people import people, smtp  # noqa: F401
