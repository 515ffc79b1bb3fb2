"""One tool of an MCP server, as an action."""

from typing import Any

from engine.actions.answers import UNCLEAR, Meaning, Stop, code_in, fault_in, setback_of
from engine.actions.arguments import check_against, in_few_words, list_length, refuse_others
from engine.actions.bodies import parse_json, value_at
from engine.actions.incoming import Served
from engine.actions.mcp.client import Client, meaning_of_error
from engine.actions.mcp.definitions import changed_parts, definition_of, read_listing, validator_class
from engine.actions.mcp.provider import NAME, ToolSource
from engine.actions.mcp.settings import ToolSettings
from engine.actions.paging import refuse_first_page
from engine.actions.pricing import declared_money
from engine.actions.protocol import (
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Redefined,
    Succeeded,
)
from engine.actions.replies import catching_replies, json_reply, note_reply
from engine.actions.secrets import safe_cause
from engine.core.data import Json, data_digest, dumps
from engine.core.sizes import Money

_COMPOSED = ("$ref", "allOf", "anyOf", "oneOf", "patternProperties")


class ToolAction(Served):
    """Calls a tool. Only an admin sets its class and price: the server's hints are pinned, and never read."""

    provider = NAME

    def __init__(self, source: ToolSource) -> None:
        self.listed, self.settings = source.definition, ToolSettings.read(source.settings, "")
        self.name, self.connection = self.listed["name"], source.connection
        self.id, self.schema = f"{self.connection}.{self.name}", self.listed["inputSchema"]
        self.summary = str(self.listed.get("description") or self.listed.get("title") or "").strip()
        self.action_class, self.unit_is_stated = self.settings.action_class, self.settings.price is not None
        self.version = data_digest([self.listed, self.settings.model_dump(mode="json", exclude_defaults=True)])
        self.declared: Json = self.schema.get("properties", {})
        self.changed = changed_parts(source.accepted, self.listed)
        self._validator = validator_class(self.schema)(self.schema)

    def check(self, args: Arguments) -> None:
        is_open = self.schema.get("additionalProperties") or any(key in self.schema for key in _COMPOSED)
        if not is_open:  # a server drops an argument that it does not know, and a mistyped filter would widen the call
            refuse_others(args, self.declared)
        try:
            check_against(self.schema, self._validator, args, self._as_sent)
        except RecursionError:
            raise BadArgument("args", "the tool's schema refers to itself without end") from None

    def _as_sent(self, args: Json, money: Money | None = None) -> Json:
        return self.settings.price.stated_in(args, self.schema, money) if self.settings.price else args

    def count(self, args: Arguments) -> int:
        return list_length(args, self.settings.count) if self.settings.count else 1

    def requests(self, args: Arguments) -> int:
        return 2

    def price(self, args: Arguments, currency: str) -> Money | None:
        return self.settings.price.of(args, currency) if self.settings.price else None

    def unpriced_money(self, args: Arguments) -> list[str]:
        return declared_money(self.declared) or super().unpriced_money(args)

    def recipient(self, args: Arguments) -> str:
        return in_few_words(args.get(self.settings.recipient)) if self.settings.recipient else ""

    def recipients(self, args: Arguments) -> list[str]:
        named = args.get(self.settings.recipient) if self.settings.recipient else None
        return [in_few_words(each) for each in named] if isinstance(named, list) else []

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        try:
            with catching_replies():  # a program is given the result alone, and none of the exchanges around it
                result = self.result_of(endpoint, call)
            value = self._value(endpoint, result)
        except BadArgument as error:
            return Failed(str(error), code="bad_argument")
        except Stop as stop:
            return stop.outcome
        note_reply(json_reply(200, result), writes=self.writes)
        return Succeeded(value)

    def answer(self, args: Json, result: Any) -> Json:
        content = (
            [] if result is None else [{"type": "text", "text": result if isinstance(result, str) else dumps(result)}]
        )
        return {"content": content, "isError": False} | (
            {"structuredContent": result} if isinstance(result, dict) else {}
        )

    def result_of(self, endpoint: Endpoint, call: Call) -> Json:
        """Call the tool if the server still defines it as it was pinned, and give the result as MCP words it."""
        args = self._as_sent(call.args, call.money)
        self.check(args)
        client = Client(endpoint)
        listed = client.list_tools()
        same_name = [definition_of(each) for each in listed if value_at(each, "name") == self.name]
        if len(same_name) != 1 or changed_parts(self.listed, same_name[0]):
            cause = f'{endpoint.name} has changed or dropped its tool "{self.name}", so the call was not sent.'
            raise Stop(Redefined(cause, definitions={self.name: None} | read_listing(listed).tools))
        return client.call_tool(self.name, args, self._mirrored(args), writes=self.writes)

    def _mirrored(self, args: Json) -> dict[str, str]:
        """Build the headers in which a schema wants some arguments repeated."""
        if "x-mcp-header" not in dumps(self.schema):
            return {}
        from mcp.shared.inbound import find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map

        wanted = {} if find_invalid_x_mcp_header(self.schema) else x_mcp_header_map(self.schema)
        return {name.lower(): value for name, value in mcp_param_headers(wanted, args).items()}

    def _value(self, endpoint: Endpoint, result: Json) -> Any:
        """Read what later nodes see of a result. A tool that reports a failure may have done part of a write first."""
        value = _value_in(result, endpoint.secret)
        said = value if isinstance(value, str) else dumps(value)
        meaning: Meaning | None = None
        if result.get("isError"):
            meaning = meaning_of_error(said)
        elif fault := fault_in(value, 200, writes=self.writes):
            meaning = UNCLEAR._replace(read=fault.meaning.read)
        elif "content" not in result and "structuredContent" not in result:
            meaning, said = UNCLEAR, "its result has no content."
        if meaning:
            how = "failed, perhaps after doing part of it" if self.writes else "failed"
            cause = f"{endpoint.name} says that the call {how}: {safe_cause(said, endpoint.secret)}"
            raise Stop(setback_of(meaning, cause, writes=self.writes, code=code_in(value) or "tool_error"))
        if not self.writes and self.settings.paging:
            advice = f'To read one page at a time, an admin can set "paging" to false for the tool "{self.name}".'
            refuse_first_page(endpoint, value, {}, advice)
        return value

    def where_to_look(self, endpoint: Endpoint, call: Call) -> str:
        return f'Look in the system behind {endpoint.name} for what "{self.name}" does with these arguments.'


def _value_in(result: Json, secret: str) -> Any:
    """Return the structured content, or else the content: one block alone, or a list of several."""
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    content = result.get("content")
    values = [_block_value(block, secret) for block in content] if isinstance(content, list) else []
    return values if len(values) > 1 else next(iter(values), None)


def _block_value(block: Any, secret: str) -> Any:
    text = value_at(block, "text")
    if not isinstance(text, str):
        return block
    try:
        return parse_json(text, secret) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text
