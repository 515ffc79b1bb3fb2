"""For each section of a configuration file: how a row is described, stored and removed.

Nothing is validated here that the admin panel validates too. Both call the model's `clean`, or one function.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from django.contrib.auth.models import Group
from django.db.models import Model

from console.accounts.groups import reasons_to_keep_group
from console.audit import trail
from console.audit.trail import COMMAND_LINE
from console.delivery.channels import set_target
from console.errors import Forbidden
from console.models.accounts import User
from console.models.outbox import Channel
from console.models.schedules import Schedule
from console.models.teams import Ownership, Team
from console.models.validation import check_model
from console.models.workflows import SavedWorkflow
from console.operations.catalog import full_command, reasons_to_keep_action
from console.operations.connections import check_connection, is_rerouted, provider_named
from console.operations.tools import accept_tools, fetch_tools, has_tools, stored_tools
from console.schedules import managing
from console.teams import ownership
from console.workflows import saved
from engine import api
from engine.actions.custom.definition import read_definition
from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid, Problem
from engine.core.money import currency_code, major_text, parse_amount
from engine.core.values import shown, suggestion
from engine.models import Budget, Connection, CustomAction, Installation, PolicyRule, Runner
from engine.workflow.reader import read_text

KEPT = "(kept)"
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie|signature", re.IGNORECASE)


def refusal(place: str, cause: str) -> Invalid:
    return Invalid([Problem(place, cause)])


class Section(ABC):
    key: ClassVar[str]
    model: ClassVar[type[Model]]
    name_field: ClassVar[str] = "name"
    required: ClassVar[tuple[str, ...]] = ()  # fields that a description always has
    optional: ClassVar[tuple[str, ...]] = ()  # fields that it has unless they are at their defaults
    fixed: ClassVar[tuple[str, ...]] = ()  # fields that are given once
    keys: ClassVar[dict[str, str]] = {"name": ""}  # the file's key for a field, where the two differ
    is_limit: ClassVar[bool] = False

    def subject(self, name: str) -> str:
        return f"the {self.key.removesuffix('s')} {shown(name)}"

    def rows(self) -> dict[str, Any]:
        return {getattr(row, self.name_field): row for row in self.model._default_manager.order_by(self.name_field)}

    def reread(self, row: Any) -> Any:
        return self.model._default_manager.get(pk=row.pk)

    def describe(self, row: Any) -> Json:
        """Return the row as `export` prints it."""
        stated = [name for name in self.optional if getattr(row, name) != self._default(name)]
        return {self.keys.get(name, name): getattr(row, name) for name in (*self.required, *stated)}

    def compared(self, row: Any) -> Json:
        """Return the row as a diff shows it."""
        return self.describe(row)

    def prepared(self, name: str, entry: Any, warn: Callable[[str], None]) -> Any:
        """Add to an entry what must be read from the network, which no transaction may wait for."""
        return entry

    @abstractmethod
    def store(self, name: str, entry: Any, row: Any, folder: Path) -> Model:
        """Check, save and audit an entry. `row` is None if it is new."""

    def check(self, row: Any) -> None:
        check_model(row)

    def reasons_to_keep(self, row: Any) -> list[str]:
        return []

    def remove(self, row: Any) -> None:
        trail.delete(row, by=COMMAND_LINE)

    def filled(self, name: str, entry: Json, row: Any) -> Any:
        """Return the row, or a new one, with the entry's values. What the entry leaves out goes back to its default."""
        is_new, row = row is None, row or self.model(**{self.name_field: name})
        for field in (*self.required, *self.optional):
            value = entry.get(self.keys.get(field, field))
            value = self._default(field) if value is None else value
            if field in self.fixed and not is_new and value != getattr(row, field):
                raise refusal(field, f"It cannot be changed. Add a {self.key.removesuffix('s')} with another name.")
            setattr(row, field, value)
        return row

    def saved(self, row: Model) -> Model:
        self.check(row)
        trail.save(row, by=COMMAND_LINE)
        return row

    def _default(self, field: str) -> Any:
        default: Any = self.model._meta.get_field(field)
        return default.get_default()


class Settings(Section):
    """The installation's settings. Their one row has the empty name."""

    key, model = "settings", Installation
    required = ("solo", "pin_lifetime_hours", "base_currency", "rates")

    def subject(self, name: str) -> str:
        return "the settings"

    def rows(self) -> dict[str, Any]:
        return {"": Installation.get()}

    def store(self, name: str, entry: Json, row: Installation, folder: Path) -> Model:
        given = {key: value for key, value in entry.items() if value is not None}
        if (
            row.rates
            and "rates" not in given
            and str(given.get("base_currency", row.base_currency)).upper() != row.base_currency
        ):
            raise refusal("base_currency", f"The stored rates are in {row.base_currency}. Give rates too.")
        return self.saved(self.filled(name, self.describe(row) | given, row))


class People(Section):
    """A named set of people."""

    relation: ClassVar[str]

    def describe(self, row: Any) -> Json:
        return {"members": list(getattr(row, self.relation).values_list("username", flat=True))}

    def store(self, name: str, entry: Json, row: Any, folder: Path) -> Model:
        members = [_user(username, f"members.{index}") for index, username in enumerate(entry["members"])]
        before = self._facts(row) if row else {}
        row = self.filled(name, entry, row)
        self.check(row)
        row.save()
        getattr(row, self.relation).set(members)
        trail.record_change(row, before, self._facts(row), by=COMMAND_LINE)
        stored: Model = row
        return stored

    def remove(self, row: Any) -> None:
        trail.record_change(row, self._facts(row), {}, by=COMMAND_LINE)
        getattr(row, self.relation).clear()  # unlike a cascade, this tells open requests
        row.delete()

    def _facts(self, row: Any) -> Json:
        return {"name": row.name, **self.describe(row)}


class Teams(People):
    key, model, relation = "teams", Team, "members"

    def reasons_to_keep(self, row: Team) -> list[str]:
        return ownership.reasons_to_keep(row)


class Groups(People):
    key, model, relation = "groups", Group, "user_set"

    def reasons_to_keep(self, row: Group) -> list[str]:
        return reasons_to_keep_group(row)


class Actions(Section):
    key, model, name_field = "actions", CustomAction, "action_id"
    keys = {"id": "", "action_id": ""}

    def describe(self, row: CustomAction) -> Json:
        return dict(row.definition)

    def store(self, name: str, entry: Json, row: CustomAction | None, folder: Path) -> Model:
        read_definition(name, entry)
        row = row or CustomAction(action_id=name)
        row.definition = entry
        return self.saved(row)

    def reasons_to_keep(self, row: CustomAction) -> list[str]:
        return reasons_to_keep_action(row)


class Connections(Section):
    key, model = "connections", Connection
    required = ("provider", "base_url")
    optional = ("secret_env", "concurrency", "timeout_s", "options", "daily_statement")
    fixed = ("provider",)

    def describe(self, row: Connection) -> Json:
        """Describe a connection. Options are no place for a secret, but a header that may be one is left out anyway."""
        described, provider = super().describe(row), api.catalog().provider(row.provider)
        if provider is None or row.rate != provider.default_rate:
            described["rate"] = row.rate
        if team := ownership.owner_of(row.name):
            described["team"] = team.name
        if headers := _headers(row.options):
            masked = {name: KEPT if _SECRET_HEADER.search(name) else value for name, value in headers.items()}
            described["options"] = row.options | {"headers": masked}
        return described

    def compared(self, row: Connection) -> Json:
        hidden = {name: value for name, value in _headers(row.options).items() if _SECRET_HEADER.search(name)}
        secret = {"secret": "stored, encrypted"} if row.encrypted_secret else {}
        return (
            self.describe(row)
            | secret
            | ({"tools read": sorted(tools)} if (tools := stored_tools(row)) else {})
            | ({"hidden headers": trail.fingerprint(sorted(hidden.items()))} if hidden else {})
        )

    def prepared(self, name: str, entry: Json, warn: Callable[[str], None]) -> Json:
        """Ask an MCP server whose tools have never been read. An entry with a mistake is left for `store` to refuse."""
        row = Connection.objects.filter(name=name).first()
        if has_tools(entry["provider"]) and not (row and row.tools.exists()):
            try:
                with suppress(Invalid):
                    listing = fetch_tools(self._checked(name, entry, row))
                    for sentence in listing.left_out:
                        warn(sentence)
                    return entry | {"listing": listing}
            except Conflict as error:
                warn(f"{error} Once that is mended, apply the file again.")
        return entry

    def store(self, name: str, entry: Json, row: Connection | None, folder: Path) -> Model:
        before, new = trail.facts_of(row) if row else {}, self._checked(name, entry, row)
        if "team" not in entry and Ownership.objects.filter(connection=name).exists():
            cause = "It belongs to a team. Name that team, or write `team: null` to open it and its past runs to all."
            raise refusal("team", cause)
        new.save()
        ownership.set_owner(name, ownership.team_named(entry.get("team") or ""))
        trail.record_change(new, before, trail.facts_of(new), by=COMMAND_LINE)
        if listing := entry.get("listing"):
            accept_tools(new, listing, by=COMMAND_LINE)
            check_connection(new)
        return new

    def _checked(self, name: str, entry: Json, row: Connection | None) -> Connection:
        stored = row and self.reread(row)
        new: Connection = self.filled(name, entry, row)
        new.base_url = new.base_url.strip().rstrip("/")
        new.rate = provider_named(new.provider).default_rate if entry.get("rate") is None else entry["rate"]
        if kept := [header for header, value in _headers(new.options).items() if value == KEPT]:
            known = _headers(stored.options) if stored and stored.base_url == new.base_url else {}
            if lacking := [header for header in kept if header not in known]:
                raise refusal("options.headers", f"No value of {shown(lacking[0])} is stored for this address.")
            new.options = new.options | {"headers": new.options["headers"] | {header: known[header] for header in kept}}
        check_connection(new)
        self.check(new)
        if new.secret_env:
            new.encrypted_secret = ""
        elif stored and stored.encrypted_secret and is_rerouted(stored, new.base_url, new.options):
            cause = "A stored secret does not follow a new address or new options."
            raise Invalid(f"{cause} Give secret_env, or make this change in the admin panel.")
        return new


class Runners(Section):
    key, model = "runners", Runner
    required, optional = ("command",), ("environment", "action_class", "timeout_s", "trusted")
    keys = {"name": "", "action_class": "class"}

    def store(self, name: str, entry: Json, row: Runner | None, folder: Path) -> Model:
        is_same = row is not None and row.command == entry["command"]
        command = entry["command"] if is_same else full_command(entry["command"], folder)
        return self.saved(self.filled(name, entry | {"command": command}, row))


class Channels(Section):
    key, model = "channels", Channel
    required, optional, fixed = ("kind",), ("outcomes", "enabled"), ("kind",)

    def describe(self, row: Channel) -> Json:
        return super().describe(row) | ({"team": row.team.name} if row.team else {})

    def compared(self, row: Channel) -> Json:
        secrets = {"url": row.encrypted_url, "secret": row.encrypted_secret}
        return self.describe(row) | {
            key: trail.fingerprint(api.decrypt_secret(each)) for key, each in secrets.items() if each
        }

    def store(self, name: str, entry: Json, row: Channel | None, folder: Path) -> Model:
        if entry.get("url") and entry.get("url_env"):
            raise refusal("url", "Give url or url_env, not both.")
        url, secret = entry.get("url") or _variable(entry, "url_env"), _variable(entry, "secret_env")
        if row is None and not url:
            raise Invalid("A new channel needs its address, in url_env or url.")
        channel: Channel = self.filled(name, entry, row)
        channel.team = ownership.team_named(entry.get("team") or "")
        is_same = channel.encrypted_secret and api.decrypt_secret(channel.encrypted_secret) == secret
        set_target(channel, url, "" if is_same else secret)
        return self.saved(channel)


class Workflows(Section):
    key, model = "workflows", SavedWorkflow

    def describe(self, row: SavedWorkflow) -> Json:
        return {"text": row.latest.text}

    def store(self, name: str, entry: Json | str, row: SavedWorkflow | None, folder: Path) -> Model:
        file, text = (entry, None) if isinstance(entry, str) else (entry.get("file"), entry.get("text"))
        if (file is None) == (text is None):
            raise Invalid("Give the path of its file, or its text.")
        text = _text_of(folder / file) if file is not None else text or ""
        try:
            return saved.save_workflow(name, text, by=COMMAND_LINE).workflow
        except Invalid as error:
            raise Invalid(
                _in_file(problem, str(folder / file) if file else "its text") for problem in error.problems
            ) from None

    def reasons_to_keep(self, row: SavedWorkflow) -> list[str]:
        return saved.reasons_to_keep(row)

    def remove(self, row: SavedWorkflow) -> None:
        row.versions.all().delete()
        trail.record(COMMAND_LINE, "workflow.removed", row.name)
        row.delete()


class Schedules(Section):
    key, model = "schedules", Schedule
    required, optional = ("cron", "time_zone"), ("inputs", "look_first")

    def describe(self, row: Schedule) -> Json:
        paused = {"paused": True} if row.next_at is None else {}
        return {"workflow": row.workflow.name, "owner": row.owner.username} | super().describe(row) | paused

    def store(self, name: str, entry: Json, row: Schedule | None, folder: Path) -> Model:
        schedule: Schedule = self.filled(name, entry, row)
        schedule.owner, schedule.workflow = _user(entry["owner"], "owner"), saved.workflow_named(entry["workflow"])
        try:
            managing.store(schedule, by=COMMAND_LINE, paused=entry.get("paused"))
        except Forbidden as error:
            raise refusal("owner", str(error)) from None
        return schedule

    def remove(self, row: Schedule) -> None:
        trail.record(COMMAND_LINE, "schedule.deleted", row.name)
        row.delete()


class Rules(Section):
    key, model, is_limit = "rules", PolicyRule, True
    required, optional = ("when", "decision"), ("quorum", "group", "proof", "enabled")

    def store(self, name: str, entry: Json, row: PolicyRule | None, folder: Path) -> Model:
        return self.saved(self.filled(name, entry, row))


class Budgets(Section):
    key, model, is_limit = "budgets", Budget, True
    required, optional = ("scope", "target", "limit", "period"), ("currency", "per")
    fixed = ("scope", "target", "per", "period", "currency")  # what has been used is counted in these terms
    keys = {"name": ""}
    _SCOPES = tuple(scope for scope in Budget.Scope.values if scope != Budget.Scope.STANDING)

    def rows(self) -> dict[str, Any]:
        """Return budgets by name, numbering equal names. A standing approval's was signed, and is left out."""
        named: dict[str, Budget] = {}
        for budget in Budget.objects.filter(scope__in=self._SCOPES).order_by("name", "id"):
            named[f"{budget.name} ({budget.pk})" if budget.name in named else budget.name] = budget
        return named

    def describe(self, row: Budget) -> Json:
        stated = super().describe(row)
        scope, target, limit = stated.pop("scope"), stated.pop("target"), stated.pop("limit")
        return (
            {scope: target}
            | ({"limit": major_text(limit, row.currency)} if row.currency else {"count": limit})
            | stated
        )

    def store(self, name: str, entry: Json, row: Budget | None, folder: Path) -> Model:
        scopes = [scope for scope in self._SCOPES if entry.get(scope) is not None]
        if len(scopes) != 1:
            raise Invalid("A budget names exactly one of connection, workflow and submitter.")
        fields = entry | {"scope": scopes[0], "target": entry[scopes[0]]} | _limit_in(entry)
        fields["period"] = fields["period"].strip().lower()
        try:
            return self.saved(self.filled(name, fields, row))
        except Invalid as error:
            keys = {"scope": scopes[0], "target": scopes[0], "limit": "limit" if fields["currency"] else "count"}
            raise Invalid(replace(each, place=keys.get(each.place, each.place)) for each in error.problems) from None


SETTINGS = Settings()
# In the order of storing: a section may name what is in those before it.
SECTIONS = (
    *(SETTINGS, Teams(), Groups(), Actions(), Connections(), Runners(), Channels()),
    *(Workflows(), Schedules(), Rules(), Budgets()),
)


def _limit_in(budget: Json) -> Json:
    given = {key for key in ("limit", "currency", "count") if budget.get(key) is not None}
    if given == {"count"}:
        return {"limit": budget["count"], "currency": ""}
    if given != {"limit", "currency"}:
        raise Invalid("A budget has either limit and currency, or count.")
    place = "currency"
    try:
        currency, place = currency_code(budget["currency"]), "limit"
        return {"limit": parse_amount(budget["limit"], currency), "currency": currency}
    except ValueError as error:
        raise refusal(place, str(error)) from None


def _user(username: str, place: str) -> User:
    user = User.objects.filter(username=username).first()
    if user is None:
        advice = suggestion(username, User.objects.values_list("username", flat=True))
        raise refusal(place, f"There is no user {shown(username)}.{advice or ' Add them with `planpin user add`.'}")
    return user


def _variable(entry: Json, key: str) -> str:
    """Read the variable that an entry names. The error omits the name, which may be a misplaced secret."""
    if entry.get(key) and not os.environ.get(entry[key]):
        raise refusal(key, "No variable of this name is set here.")
    return os.environ.get(entry.get(key) or "", "")


def _headers(options: Json) -> Json:
    headers = options.get("headers")
    return headers if isinstance(headers, dict) else {}


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return read_text(file.read(limits.WORKFLOW_BYTES + 1), str(path), limits.WORKFLOW_BYTES)
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}.") from None


def _in_file(problem: Problem, file: str) -> Problem:
    """Place a workflow's mistake in the workflow's own file."""
    if problem.place == "name" and problem.line is None:
        return problem
    place = re.sub(r"^workflow(, line \d+(, column \d+)?)?$", "", problem.place)
    return Problem("", f"{file}{f':{problem.line}' if problem.line else ''}: {replace(problem, place=place)}")
