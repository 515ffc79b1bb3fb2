"""A module's command as an action, and what a handler's report means."""

from pathlib import Path
from typing import Any

from engine.actions.addresses import parse_base
from engine.actions.answers import Stop, says_it_failed
from engine.actions.arguments import in_few_words
from engine.actions.modules.amounts import price_by_names
from engine.actions.modules.launch import run_handler
from engine.actions.modules.manifest import Command, Module
from engine.actions.pricing import unit_of
from engine.actions.protocol import (
    Action,
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Provider,
    RateLimited,
    Succeeded,
    Unknown,
    Unreached,
)
from engine.actions.secrets import credential_of, safe_cause
from engine.core.data import Json, data_digest, dumps
from engine.core.sizes import Money

_RECIPIENT_NAMES = ("to", "email", "recipient", "customer", "customer_id", "channel", "id")


class ModuleAction(Action):
    def __init__(self, module: Module, command: Command, data_folder: Path | None) -> None:
        self._module, self._command = module, command
        self._folder = data_folder / "modules" / module.id if data_folder else None
        self.id, self.module, self.provider = f"{module.id}:{command.id}", module.id, command.provider
        self.summary, self.schema, self.hosts = command.summary, command.schema, module.hosts
        self.action_class, self.key_lifetime_s = command.action_class, command.override.key_lifetime_s
        override = command.override.model_dump(mode="json", exclude_defaults=True)
        self.version = data_digest([module.version, module.handler, module.hosts, command.schema, override])
        self.unit_is_stated = bool(command.override.price)
        if self.writes:
            self.notes = (f"{self.id} is a module's command: one call may touch many records.",)

    def spellings(self) -> set[str]:
        command, slug = self._command, self.module.replace("/", "-")
        names = {self.id, command.id, f"{self.provider}_{command.verb}", f"{self.provider}.{command.verb}"}
        return names | {f"{slug}_{command.id}", f"{slug}_{command.id.replace('.', '_')}"}

    def check(self, args: Arguments) -> None:
        for name in self.schema["required"]:
            if name not in args:
                raise BadArgument(name, "it is required")

    def price(self, args: Arguments, currency: str) -> Money | None:
        price = self._command.override.price
        if not self.writes or price is False:
            return None
        return price.of(args, currency) if price else price_by_names(args, self.schema["properties"], currency)

    def recipient(self, args: Arguments) -> str:
        return in_few_words(next((args[name] for name in _RECIPIENT_NAMES if name in args), None))

    def unpriced_money(self, args: Arguments) -> list[str]:
        """An amount that is left out counts: to some services that means all of it."""
        if self._command.override.price is False:
            return []
        return [name for name in self.schema["properties"] if unit_of(name)] or super().unpriced_money(args)

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        if not self._module.handler or self._folder is None:
            return Failed(f"The module {self.module} was added without its handler, so it can only be planned.")
        try:
            report = run_handler(self._module, self._command, self._folder, endpoint, call)
        except Stop as stop:
            return stop.outcome
        result = report.get("result")
        if "error" not in report and not says_it_failed(result):
            return Succeeded(result)
        said = report["error"] if "error" in report else f"it returned {dumps(result)}"
        return self._setback(safe_cause(f"{self._command.id} failed: {said}", endpoint.secret), report)

    def _setback(self, cause: str, report: Json) -> Outcome:
        """A handler cannot say whether it did anything before it failed, so this goes by what it sent."""
        writes: list[Any] = report["writes"] if self.writes else []
        unrefused = [status for status in writes if status is None or not 400 <= status < 500]
        # A handler that returns a failure after its only write was answered has read that answer as a no.
        # If it made another request since, the failure may be about that one.
        answered = len(writes) == 1 and 200 <= (writes[0] or 0) < 300 and report["last_wrote"]
        read_as_no = answered and "error" not in report
        if unrefused and not read_as_no:
            return Unknown(f"{cause} (It had already sent a request that may have taken effect.)")
        if report["last_status"] == 429:
            return RateLimited(cause, report["retry_after_s"])
        if report["last_status"] == "unreached":
            return Unreached(cause)
        return Failed(cause, may_pass=report["last_status"] == "lost" or (report["last_status"] or 0) >= 500)


class ModuleProvider(Provider):
    def __init__(self, name: str, module: Module, data_folder: Path | None) -> None:
        self.name, self._module = name, module
        commands = [command for command in module.commands if command.provider == name]
        self.actions = tuple(ModuleAction(module, command, data_folder) for command in commands)

    def check_address(self, base_url: str) -> None:
        parse_base(base_url)

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        credential, wanted = credential_of(endpoint.secret), self._module.credential_fields
        if isinstance(credential, dict):
            missing = [name for name in wanted if name not in credential and name != "base_url"]
        else:
            missing = list(wanted) if len(wanted) > 1 or not credential else []
        if missing:
            return Failed(f"The secret of {endpoint.name} must be a JSON object that has {', '.join(missing)}.")
        return Succeeded("The secret has the fields that the module asks for. A module offers no call to test it with.")
