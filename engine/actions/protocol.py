"""What a provider implements, and what the dispatcher may assume of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from engine.actions.hazards import DELETES, Hazards, named_payee, says_delete
from engine.core.data import Json
from engine.core.money_fields import money_fields
from engine.core.sizes import Money

Arguments = Mapping[str, Any]


class ActionClass(StrEnum):
    """How much harm an action can do, from the mildest class to the strictest."""

    READ = "read"
    REVERSIBLE = "reversible"
    COMPENSABLE = "compensable"
    IRREVERSIBLE = "irreversible"

    @classmethod
    def strictest(cls, *classes: "ActionClass") -> "ActionClass":
        return max(classes, key=list(cls).index, default=cls.READ)


class BadArgument(ValueError):
    """An argument cannot be read or priced."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.name, self.cause = name, cause


@dataclass(frozen=True)
class Endpoint:
    """A connection as an action sees it."""

    name: str
    provider: str
    base_url: str
    secret: str = field(default="", repr=False)
    options: Json = field(default_factory=dict, repr=False)
    concurrency: int = 8
    timeout_s: float = 30


@dataclass(frozen=True, slots=True)
class Call:
    """One effect on its way out. `key` is the effect's id and its idempotency key: no resend changes it."""

    key: str
    args: Json
    money: Money | None = None
    first_sent_at: float = 0  # seconds since the epoch; a lookup need not search further back
    max_count: int | None = None  # for a measured action: what is left of the allowance


@dataclass(frozen=True, slots=True)
class Succeeded:
    """The call happened. `booked` and `count` are the provider's own figures, where it gives any.

    `may_bounce`: the provider can still take it back, as a bank can a refund, so `Action.follow` reads it again.
    """

    result: Any
    booked: Money | None = None
    count: int | None = None
    may_bounce: bool = False


@dataclass(frozen=True, slots=True)
class Settling:
    """The call was accepted but is not final. `result` comes back to `Action.follow`."""

    result: Any


@dataclass(frozen=True, slots=True)
class Failed:
    """This call certainly did nothing.

    `may_pass`: the node's `retry` applies. `conclusive`: the answer is about the key itself (a decline), so it also
    ends any doubt left by an earlier call. A 401 is not conclusive. `code` is the provider's own word for the cause,
    such as `card_declined`, or else the status. `refused`: the fault is the item's own (a decline, a bad address), and
    not that of the connection or the provider (a 401, a redirect), so the item's owner may be told of it.
    `message` is the provider's own sentence about it, if there is one.
    """

    cause: str
    may_pass: bool = False
    conclusive: bool = False
    code: str = ""
    refused: bool = False
    message: str = ""


@dataclass(frozen=True, slots=True)
class Unreached:
    """The write never left, as when the connection is refused, so trying again is safe for any action."""

    cause: str
    retry_after_s: float | None = None


@dataclass(frozen=True, slots=True)
class Redefined(Unreached):
    """A call was not sent, because the server no longer defines the tool as pinned. None is a tool that is gone."""

    definitions: Mapping[str, Json | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RateLimited:
    """The provider did not process the call; try later. With `only_this_call` the rest of the connection carries on."""

    cause: str
    retry_after_s: float | None = None
    only_this_call: bool = False


@dataclass(frozen=True, slots=True)
class Unknown:
    """The call may have happened. Without `resend` the provider has said that asking again will not help."""

    cause: str
    resend: bool = True
    retry_after_s: float | None = None


@dataclass(frozen=True, slots=True)
class Exceeded:
    """A measured action touched `count` records, more than `Call.max_count`, and rolled back."""

    count: int


@dataclass(frozen=True, slots=True)
class Changes:
    """The first of `count` records that a call would change: each as it is, and its new fields or None if deleted."""

    count: int
    records: list[tuple[Json, Json | None]]


Outcome = Succeeded | Settling | Failed | Unreached | RateLimited | Unknown | Exceeded


@dataclass(frozen=True, slots=True)
class Record:
    """One entry in the provider's own books, whoever made it. `failed` is anything that has had no effect."""

    id: str
    state: Literal["succeeded", "settling", "failed"]
    made_at: float  # seconds since the epoch
    money: Money | None = None
    key: str = ""  # the `Call.key` that made it, if the provider keeps that
    recipient: str = ""


class Action(ABC):
    """One kind of call to a provider. Instances are shared by threads and hold no state of a call.

    `check`, `count`, `price`, `recipient` and `warnings` are pure and raise `BadArgument`. At plan time some arguments
    are not known: reading one raises an exception that the planner handles, so let it pass.
    """

    id: str
    provider: str
    summary: str = ""
    noun: tuple[str, str] = ("call", "calls")  # what its count counts
    schema: Json = {"type": "object"}  # JSON Schema of the arguments
    action_class: ActionClass = ActionClass.IRREVERSIBLE
    key_lifetime_s: float = 0  # how long a resend with the same key is safe; 0 if it is not idempotent
    measured: bool = False  # its true count shows only as it runs, and it can roll back
    hosts: tuple[str, ...] = ()  # hosts that it calls besides its connection's
    literal_arguments: tuple[str, ...] = ()  # must be the author's own text in the workflow, with no template
    recipient_arguments: tuple[str, ...] = ()  # each names one thing that it counts, or is a list of them
    html_arguments: tuple[str, ...] = ()  # are HTML, so a value that a template puts in is escaped
    unit_is_stated: bool = False  # an admin has said in which unit its price is, so `amount` is not ambiguous
    notes: tuple[str, ...] = ()  # sentences for the plan, whatever the arguments
    connection: str = ""  # the one connection that has it, if it is a server's tool
    changed: Sequence[str] = ()  # the parts of a tool that its server has changed since an admin read it
    module: str = ""  # the id of the module that defines it, if one does
    version: str = "1"  # change it when the same arguments would do something else

    @property
    def writes(self) -> bool:
        return self.action_class != ActionClass.READ

    def spellings(self) -> set[str]:
        """Return the names by which a workflow may call it."""
        return {self.id, self.id.replace(".", "_")}

    def definition(self) -> Json:
        """Return what a pin binds of this action."""
        return {
            "id": self.id,
            "provider": self.provider,
            "class": self.action_class.value,
            "key_lifetime_s": self.key_lifetime_s,
            "measured": self.measured,
            "version": self.version,
        }

    def check(self, args: Arguments) -> None:  # noqa: B027
        """Refuse arguments that could never be sent."""

    def ignores(self, name: str) -> bool:
        """Whether an argument of this name is dropped. A row that serves as `args` may have it; an author may not."""
        return False

    def count(self, args: Arguments) -> int:
        return 1

    def requests(self, args: Arguments) -> int:
        """Count the requests that one call makes, each of which draws on the connection's rate."""
        return 1

    def price(self, args: Arguments, currency: str) -> Money | None:
        """Return the money that one call moves. `currency` is the workflow's default."""
        return None

    def unpriced_money(self, args: Arguments) -> list[str]:
        """Name the fields of a write with no price that may hold money. If there are any, its spend is unknown."""
        return money_fields(args)

    def recipient(self, args: Arguments) -> str:
        """Say whom or what the call is about, in a few words for the approver."""
        return ""

    def recipients(self, args: Arguments) -> list[str]:
        """List each recipient of a call that may have several, so that a search finds it by any of them."""
        return []

    def payees(self, args: Arguments) -> list[str]:
        """Name the people or accounts that the call is for, so that one who is in a list twice can be flagged."""
        return [recipient] if (recipient := self.recipient(args)) else named_payee(args)

    def hazards(self, args: Arguments) -> Hazards:
        """Say what the call does that approvers should see first. Arguments that are not known yet are missing."""
        return DELETES if says_delete(self.id) else {}

    def warnings(self, args: Arguments, money: Money | None) -> list[str]:
        """List warnings about a call. They are fixed sentences, so that the planner can count the rows sharing one."""
        return []

    @abstractmethod
    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        """Make the call once, within `endpoint.timeout_s`. An exception counts as `Unknown`."""

    def look_up(self, endpoint: Endpoint, call: Call) -> Succeeded | Settling | Failed | None:
        """Find what became of a call in doubt, writing nothing. `Failed` needs proof; None means unknown."""
        return None

    def follow(self, endpoint: Endpoint, call: Call, result: Any) -> Succeeded | Settling | Failed | Unknown | None:
        """Read how a settling effect now stands. None: the provider did not say. `Unknown`: it never will."""
        return None

    def retrieve(self, endpoint: Endpoint, call: Call, record_id: str) -> Succeeded | Settling | Failed | None:
        """Read the record that a person names for a call in doubt. None means that the action cannot read records.

        `Failed` says why the record does not show that this call happened: it is missing, failed, or another's.
        """
        return None

    def list_records(self, endpoint: Endpoint, since: float) -> Iterable[Record]:
        """List every record of this action's kind made since then, for a statement. Raise `Stop` if not all can be."""
        raise NotImplementedError

    def undo(self, call: Call, result: Any) -> tuple[str, Json] | None:
        """Return the id and the arguments of the action that compensates a success, on the same connection."""
        return None

    def changes(self, endpoint: Endpoint, call: Call) -> Changes | Failed | None:
        """Read the records that the call would change, writing nothing. None means that the action cannot tell."""
        return None

    def where_to_look(self, endpoint: Endpoint, call: Call) -> str:
        """Tell a person how to find the call at the provider."""
        return f"Look in the records of {endpoint.name} for a call with these arguments."


class Provider:
    """The object that an entry point in the group `planpin.providers` names."""

    name: str
    actions: tuple[Action, ...] = ()
    default_rate: float = 0  # calls a second; 0 for no limit
    takes_secret_parts: bool = False  # it calls through `transport`, which uses a proxy's password and a certificate

    def check_address(self, base_url: str) -> None:
        """Raise `BadArgument` for an address that this provider cannot use."""

    def check_options(self, options: Json) -> None:
        """Raise `BadArgument` for a connection's option that this provider cannot use."""

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        """Try the connection, writing nothing. A success's result is a sentence for the admin."""
        return Failed(f"The provider {self.name} has no way to test a connection.")
