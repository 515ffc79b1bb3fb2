"""Run a module's command as an action, and turn its handler's report into an outcome."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from engine.actions.accepted import only_accepted, outcome_of_followed
from engine.actions.addresses import parse_base
from engine.actions.answers import (
    NOT_STARTED,
    UNCLEAR,
    Stop,
    Verdict,
    code_in,
    fault_in,
    fault_of_no,
    meaning_of_refusal,
    meaning_of_status,
    read_retry_after,
    says_no,
    setback_of,
    setback_of_fault,
)
from engine.actions.arguments import in_few_words
from engine.actions.bodies import parse_json
from engine.actions.modules.amounts import price_by_names, stated_by_names
from engine.actions.modules.launch import run_handler
from engine.actions.modules.manifest import Command, Module
from engine.actions.paging import refuse_first_page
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
    Succeeded,
    Unknown,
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
        """Name the money fields. An amount that is left out counts: to some services that means all of it."""
        if self._command.override.price is False:
            return []
        return [name for name in self.schema["properties"] if unit_of(name)] or super().unpriced_money(args)

    def _as_sent(self, call: Call) -> Call:
        price = self._command.override.price
        if not self.writes or price is False:
            return call
        stated = price.stated_in if price else stated_by_names
        return replace(call, args=stated(call.args, self.schema, call.money))

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        if not self._module.handler or self._folder is None:
            cause = f"The module {self.module} was added without its handler, so it can only be planned."
            return Failed(cause, code="no_handler")
        try:
            report = run_handler(self._module, self._command, self._folder, endpoint, self._as_sent(call))
            result = report.get("result")
            if "error" not in report and not says_no(result):
                return self._success(endpoint, report)
        except Stop as stop:
            return stop.outcome
        said = report["error"] if "error" in report else f"it returned {dumps(result)}"
        return self._setback(endpoint, safe_cause(f"{self._command.id} failed: {said}", endpoint.secret), report)

    def _success(self, endpoint: Endpoint, report: Json) -> Outcome:
        """Check a handler's success against its last write's answer: many handlers look only at the status."""
        result, answer = report["result"], _parsed(report["last_answer"], endpoint)
        if not self.writes:
            if fault := fault_in(result, 200, writes=False):
                return setback_of_fault(endpoint, fault, result, 200, writes=False)
            if self._command.override.paging is not False:
                advice = f'To read one page, set "paging" to false in the overrides of {self._command.id}.'
                refuse_first_page(endpoint, result, {}, advice)
            return Succeeded(result)
        status = (report["writes"] or [None])[-1] or 0
        fault = fault_in(answer or result, status, writes=True) if 200 <= status < 300 else None
        # A handler may take a plain no, such as "already a member", for success.
        if fault and not (says_no(answer) and fault.meaning.write is Verdict.REFUSED):
            return setback_of_fault(endpoint, fault._replace(meaning=UNCLEAR), answer or result, status, writes=True)
        if job := report.get("job"):
            return outcome_of_followed(endpoint, result, job["status"], _parsed(job["body"], endpoint))
        if report["last_status"] == 202:
            return only_accepted(endpoint, result, "gave no Location at which to follow it")
        return Succeeded(result)

    def _setback(self, endpoint: Endpoint, cause: str, report: Json) -> Outcome:
        """Classify a handler's failure by the requests that it sent, since it cannot say whether it did anything."""
        writes: list[Any] = report["writes"] if self.writes else []
        status = report["last_status"]
        answer = _parsed(report["last_answer"], endpoint) if report["last_wrote"] else None
        code, wait_s = code_in(answer) or code_in(report.get("result")), read_retry_after(report["retry_after"])
        if status in ("unreached", "lost"):
            meaning = NOT_STARTED  # a write that was lost is among `writes`
        elif status and status >= 300:
            meaning = meaning_of_refusal(meaning_of_status(status), code)
        else:
            meaning = (fault_in(answer, status or 200, writes=True) or fault_of_no(report.get("result"))).meaning
        # A handler that returns a failure after its only write was answered has read that answer as a no.
        # If it made another request since, the failure may be about that one.
        read_as_no = len(writes) == 1 and report["last_wrote"] and "error" not in report and status != 207
        harmless = (Verdict.REFUSED, Verdict.NOT_STARTED, Verdict.THROTTLED, *([Verdict.DONE] if read_as_no else []))
        if any(sent is None or meaning_of_status(sent).write not in harmless for sent in writes):
            return Unknown(f"{cause} (It had already sent a request that may have taken effect.)", retry_after_s=wait_s)
        code = code or (str(status) if isinstance(status, int) and status >= 300 else "handler_failed")
        return setback_of(meaning, cause, writes=self.writes and report["last_wrote"], code=code, wait_s=wait_s)


def _parsed(answer: str, endpoint: Endpoint) -> Any:
    try:
        return parse_json(answer, endpoint.secret)
    except ValueError:
        return answer or None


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
