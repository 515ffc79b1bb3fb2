"""Why a message did not go. The text is stored and shown, so it never holds an address with a secret in it."""


class Undeliverable(Exception):
    """Another try cannot help."""


class Unreachable(Exception):
    """Another try may help. `for_all` says that the fault is the server's, not this message's."""

    def __init__(self, cause: str, *, for_all: bool = True) -> None:
        super().__init__(cause)
        self.for_all = for_all
