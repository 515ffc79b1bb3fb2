from tests.support.listening import listener  # noqa: F401
