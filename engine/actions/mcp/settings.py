"""What an admin says of a server's tools, in the connection's option `tools`."""

from collections.abc import Iterator

from pydantic import Field

from engine.actions.pricing import Price
from engine.actions.protocol import ActionClass, BadArgument
from engine.actions.strict import Strict
from engine.core.data import Json
from engine.core.errors import Invalid

OPTION = "tools"


class ToolSettings(Strict):
    """An admin's settings for a tool. `count` and `recipient` name arguments. `paging` false allows a first page."""

    action_class: ActionClass = Field(ActionClass.IRREVERSIBLE, alias="class", strict=False)
    price: Price | None = None
    count: str | None = None
    recipient: str | None = None
    paging: bool = True

    def mistakes(self) -> Iterator[tuple[str, str]]:
        if self.action_class == ActionClass.READ:
            yield from ((place, "a read has none") for place in ("price", "count") if getattr(self, place))
        if self.price and not (self.price.currency or self.price.currency_argument):
            yield "price", 'it needs "currency_argument", or "currency" if the service has only one'

    def strays(self, declared: Json) -> list[str]:
        """List the arguments that these settings name and the tool does not declare."""
        priced = [self.price.argument.partition(".")[0], self.price.currency_argument] if self.price else []
        return [name for name in (*priced, self.count, self.recipient) if name and name not in declared]


def read_settings(options: Json) -> dict[str, ToolSettings]:
    """Read each tool's settings from a connection's options. Raise `BadArgument`."""
    given = options.get(OPTION, {})
    if not isinstance(given, dict):
        raise BadArgument(OPTION, "it must be an object, with a tool's name for each key")
    try:
        read = {name: ToolSettings.read(each, f"{OPTION}.{name}") for name, each in given.items()}
    except Invalid as error:
        raise BadArgument(error.problems[0].place, error.problems[0].cause.removesuffix(".")) from None
    for name, settings in read.items():
        for place, cause in settings.mistakes():
            raise BadArgument(f"{OPTION}.{name}.{place}", cause)
    return read
