"""Why a message did not go. The text is stored and shown, so it never holds an address with a secret in it."""

TIMEOUT_SECONDS = 10


class Undeliverable(Exception):
    """A message cannot be sent, and another try cannot help."""


class Unreachable(Exception):
    """A message was not sent, but another try may help. `for_all`: the fault is the server's, not the message's."""

    def __init__(self, cause: str, *, for_all: bool = True) -> None:
        super().__init__(cause)
        self.for_all = for_all
