"""Bring the database in line with a configuration file, all or nothing, and describe it in the same form."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import unified_diff
from functools import partial

from django.db import transaction

from console.accounts.setup import lock_installation
from console.configuration.files import Mistake, Source, to_yaml
from console.configuration.sections import SECTIONS, SETTINGS, Section
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid

Step = Callable[[], "Change | None"]


@dataclass(frozen=True)
class Change:
    subject: str
    before: Json | None
    after: Json | None

    @property
    def verb(self) -> str:
        return "add" if self.before is None else "remove" if self.after is None else "change"

    def lines(self) -> Iterator[str]:
        yield f"{self.verb.capitalize()} {self.subject}"
        old, new = (to_yaml(side).splitlines() if side else [] for side in (self.before, self.after))
        for line in list(unified_diff(old, new, n=2, lineterm=""))[3:]:  # after the headers
            yield "    ..." if line.startswith("@@") else f"  {line[0]} {line[1:]}"


def export() -> Json:
    with transaction.atomic():
        described = {
            section.key: {name: section.describe(row) for name, row in section.rows().items()} for section in SECTIONS
        }
    return described | {SETTINGS.key: described[SETTINGS.key][""]}


def apply(source: Source, *, warn: Callable[[str], None], prune: bool = False, dry_run: bool = False) -> list[Change]:
    """Apply a file. A dry run does the same work and rolls it back, so it finds every mistake that a real one would."""
    given = {key: {"": entries} if key == SETTINGS.key else entries for key, entries in source.sections.items()}
    wanted = {
        section.key: {name: section.prepared(name, entry, warn) for name, entry in given[section.key].items()}
        for section in SECTIONS
        if section.key in given
    }
    return _apply(source, wanted, prune, dry_run)


@transaction.atomic
def _apply(source: Source, wanted: Json, prune: bool, dry_run: bool) -> list[Change]:
    lock_installation()
    unsound = {mistake.path[:2] for mistake in _unsound()}
    named = [section for section in SECTIONS if section.key in wanted]
    changes: list[Change] = []
    for section in named:
        rows, entries = section.rows(), wanted[section.key]
        steps = {name: partial(_store, source, section, name, entries[name], rows.get(name)) for name in entries}
        changes += _run(source, section, steps)
    for section in reversed(named) if prune else ():
        extra = {name: row for name, row in section.rows().items() if name not in wanted[section.key]}
        changes += _run(source, section, {name: partial(_remove, section, name, row) for name, row in extra.items()})
    if changes and (broken := [mistake for mistake in _unsound() if mistake.path[:2] not in unsound]):
        raise source.invalid(Mistake(path, f"These changes would break it. {cause}") for path, cause in broken)
    transaction.set_rollback(dry_run)
    return changes


def _run(source: Source, section: Section, steps: Mapping[str, Step]) -> list[Change]:
    """Take a section's steps, each in a savepoint. One that fails is tried again, since it may need a later one."""
    changes: list[Change] = []
    while steps:
        failed: dict[str, Step] = {}
        mistakes: list[Mistake] = []
        for name, step in steps.items():
            try:
                with transaction.atomic():
                    change = step()
                    transaction.set_rollback(change is None)
            except (Invalid, Conflict) as error:
                failed[name] = step
                mistakes += _mistakes(section, name, error)
            else:
                changes += filter(None, [change])
        if len(failed) == len(steps):
            raise source.invalid(mistakes)
        steps = failed
    return changes


def _store(source: Source, section: Section, name: str, entry: Json, row: object) -> Change | None:
    """Store an entry. An unchanged one is not checked again, so an export of older rows can always be applied."""
    row = row and section.reread(row)
    if row is not None and entry == section.describe(row):
        return None
    before = None if row is None else section.compared(row)
    after = section.compared(section.reread(section.store(name, entry, row, source.path.parent)))
    return None if after == before else Change(section.subject(name), before, after)


def _remove(section: Section, name: str, row: object) -> Change:
    if reasons := section.reasons_to_keep(row):
        raise Invalid(" ".join(["--prune cannot remove it.", *reasons]))
    before = section.describe(row)
    section.remove(row)
    return Change(section.subject(name), before, None)


def _unsound() -> Iterable[Mistake]:
    """Yield the stored limits that cannot bind. A change to one section can do that to a row of another."""
    for section in SECTIONS:
        for name, row in section.rows().items() if section.is_limit else ():
            try:
                section.check(row)
            except Invalid as error:
                yield from _mistakes(section, name, error)


def _mistakes(section: Section, name: str, error: Invalid | Conflict) -> Iterator[Mistake]:
    entry = (section.key, name) if name or section is not SETTINGS else (section.key,)
    if isinstance(error, Conflict):
        yield Mistake(entry, str(error))
        return
    for problem in error.problems:
        if re.fullmatch(r"[\w.]*", problem.place):
            keys = (section.keys.get(key, key) for key in problem.place.split("."))
            yield Mistake((*entry, *(int(key) if key.isdecimal() else key for key in keys if key)), problem.cause)
        else:
            yield Mistake(entry, str(problem))
