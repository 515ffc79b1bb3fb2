"""The keys of a configuration file and their types. What a value may be is checked by the row that stores it.

A key that is left out is None here, and takes its model's default. This module does not start Django.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from engine.actions.custom.definition import Definition
from engine.actions.protocol import ActionClass
from engine.actions.strict import Strict
from engine.core.data import Json
from engine.planning.plan import Decision

Figure = Annotated[Any, WithJsonSchema({"type": ["string", "number"]})]


def optional(description: str, **more: Any) -> Any:
    return Field(None, description=description, **more)


class Settings(Strict):
    """A setting that is left out stays as it is."""

    solo: bool | None = optional("People may approve their own runs.")
    pin_lifetime_hours: int | None = optional("How long an approval stays good.")
    base_currency: str | None = optional("The currency of total and largest in rules.")
    rates: dict[str, Figure] | None = optional("One unit of each other currency, in the base currency.")


class People(Strict):
    members: list[str] = Field(description="Usernames.")


class Connection(Strict):
    provider: str = Field(description="Such as stripe, http, sql, email, openai or mcp.")
    base_url: str
    secret_env: str | None = optional("The variable that holds its secret. Without it, a stored secret is kept.")
    team: str | None = optional("The team that alone may use it. null makes a team's connection everybody's.")
    rate: float | None = optional("Calls a second over all workers; 0 for no limit.")
    concurrency: int | None = optional("The most calls in flight.")
    timeout_s: float | None = optional("Seconds that one call may take.")
    options: Json | None = optional("The provider's settings. Put no secret here.")
    daily_statement: bool | None = optional("Compare the provider's records with the ledger every day.")


class Runner(Strict):
    command: list[str] = Field(min_length=1, description="The program and its arguments.")
    environment: list[str] | None = optional("Names of the variables that it may see.")
    action_class: ActionClass | None = optional("By default, irreversible.", alias="class", strict=False)
    timeout_s: int | None = optional("Seconds for one attempt.")
    trusted: bool | None = optional("Start it unconfined.")


class Channel(Strict):
    kind: Literal["apprise", "slack", "webhook"]
    url: str | None = optional("Its address, if that is no secret. With neither this nor url_env it is kept.")
    url_env: str | None = optional("The variable that holds its address while the file is applied.")
    secret_env: str | None = optional("The variable that holds its signing secret while the file is applied.")
    team: str | None = optional("The team whose runs it hears of.")
    outcomes: bool | None = optional("Also tell it how requests and runs end. By default, true.")
    enabled: bool | None = None


class Workflow(Strict):
    file: str | None = optional("A path, from the folder of the configuration file.")
    text: str | None = optional("The workflow itself, as JSON or YAML text.")


class Schedule(Strict):
    workflow: str = Field(description="The name of a saved workflow.")
    owner: str = Field(description="The author in whose name its runs are submitted.")
    cron: str = Field(description="Minute, hour, day of the month, month, day of the week.")
    time_zone: str = Field(description="Such as UTC or Europe/Berlin.")
    inputs: Json | None = None
    look_first: bool | None = None
    paused: bool | None = optional("If it is left out, a schedule that someone has paused stays paused.")


class Rule(Strict):
    when: str = Field(description="A CEL expression.")
    decision: Decision | None = optional("By default, require_human.")
    quorum: int | None = optional("How many people must approve.")
    group: str | None = optional("The group that they must be in.")
    proof: Literal["link", "sign_in", "second_factor"] | None = None
    enabled: bool | None = None


class Budget(Strict):
    """It names one of connection, workflow and submitter, and has either limit and currency, or count."""

    connection: str | None = None
    workflow: str | None = None
    submitter: str | None = None
    limit: Figure = optional('An amount in major units, such as "25000.00".')
    currency: str | None = None
    count: int | None = optional("A number of writes.")
    per: Literal["recipient"] | None = optional("Makes it a limit for each recipient.")
    period: str = Field(description="day, month, or a rolling number of days such as 30d.")


def _path_alone(given: Any) -> Any:
    return {"file": given} if isinstance(given, str) else given


def _empty(given: Any) -> Any:
    """Read a heading with nothing under it as an empty section."""
    return {} if given is None else given


_Section = BeforeValidator(_empty)


class Configuration(Strict):
    """Planpin's configuration, for `planpin apply`."""

    settings: Annotated[Settings, _Section] = Settings()
    teams: Annotated[dict[str, People], _Section] = {}
    groups: Annotated[dict[str, People], _Section] = {}
    actions: Annotated[dict[str, Definition], _Section] = {}
    connections: Annotated[dict[str, Connection], _Section] = {}
    runners: Annotated[dict[str, Runner], _Section] = {}
    channels: Annotated[dict[str, Channel], _Section] = {}
    workflows: Annotated[
        dict[str, Annotated[Workflow, BeforeValidator(_path_alone, json_schema_input_type=str | Workflow)]], _Section
    ] = {}
    schedules: Annotated[dict[str, Schedule], _Section] = {}
    rules: Annotated[dict[str, Rule], _Section] = {}
    budgets: Annotated[dict[str, Budget], _Section] = {}


def json_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Configuration.model_json_schema()}
