"""Read workflows from files, and plan them with no server."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from console.cli.inputs import read_document_at, read_file, split_inputs, values_of
from console.cli.plan_compare import read_plan
from engine.actions.catalog import NO_ACTION, load_catalog
from engine.actions.modules import ModuleSource
from engine.actions.modules.manifest import read_module
from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.planning.plan import Plan
from engine.planning.planner import make_plan
from engine.tables.input_files import read_input
from engine.tables.table import TableOptions
from engine.workflow.inputs import resolve_inputs
from engine.workflow.parse import parse
from engine.workflow.reader import read_document, with_lines

SUFFIXES = (".yaml", ".yml", ".json")


def beside(path: Path, name: str) -> Json | None:
    """Read the sub-workflow `name`, from a file of that name in the workflow's folder."""
    if Path(name).name != name:
        return None
    found = [file for suffix in SUFFIXES if (file := path.parent / f"{name}{suffix}").is_file()]
    if len(found) > 1:
        raise Invalid(f'Both {found[0]} and {found[1]} could be the workflow "{name}". Remove one.')
    return read_document_at(found[0]) if found else None


@contextmanager
def placed_in(path: Path, data: bytes) -> Iterator[None]:
    """Put FILE:LINE, which editors can follow, before each problem whose line is known."""
    try:
        yield
    except Invalid as error:
        raise Invalid(
            replace(problem, place=f"{path}:{problem.line}: {problem.place}".rstrip(": ")) if problem.line else problem
            for problem in with_lines(error, data).problems
        ) from None


def _module(path: Path) -> ModuleSource:
    """Read and check a module's manifest, since the catalog passes over a module that it cannot read."""
    source = ModuleSource(read_document_at(path))
    try:
        read_module(source)
    except Invalid as error:
        raise Invalid(replace(problem, place=f"{path}, {problem.place}") for problem in error.problems) from None
    return source


class FilePlanner(ABC):
    notes: Sequence[str] = ()  # on how the inputs were read
    review: Json | None = None  # what a server added to the latest plan

    def plan(self, path: Path) -> Plan:
        data = read_file(path, limits.WORKFLOW_BYTES)
        return self._placed(path, data, read_document(data, str(path)))

    def previous(self, path: Path) -> Plan:
        """Plan an earlier version of the workflow with the same inputs, or read a plan that `--json` printed."""
        data = read_file(path, limits.WORKFLOW_BYTES)
        document = read_document(data, str(path))
        if isinstance(document, dict) and {"decision", "count", "spend"} <= document.keys():
            return read_plan(data, str(path))
        return self._placed(path, data, document)

    def _placed(self, path: Path, data: bytes, document: Any) -> Plan:
        with placed_in(path, data):
            return self._plan(path, document)

    @abstractmethod
    def _plan(self, path: Path, document: Any) -> Plan: ...


class LocalPlanner(FilePlanner):
    def __init__(self, pairs: Iterable[str] | None, table_options: Json, manifests: Iterable[Path]) -> None:
        self._texts, files = split_inputs(pairs)
        options = TableOptions.from_json(table_options)
        self._read = {key: read_input(read_file(path), path.name, options) for key, path in files.items()}
        self._catalog = load_catalog(modules=[_module(path) for path in manifests])
        self.notes = [
            f"{files[key].name}: {note}" for key, value in self._read.items() for note in getattr(value, "notes", ())
        ]

    def _plan(self, path: Path, document: Any) -> Plan:
        workflow = parse(document, lambda name: beside(path, name))
        inputs = resolve_inputs(workflow, values_of(self._texts, document) | self._read)
        try:
            return make_plan(workflow, inputs, self._catalog).plan
        except Invalid as error:
            raise Invalid(map(_with_server_advice, error.problems)) from None


def _with_server_advice(problem: Problem) -> Problem:
    advice = "Custom actions, uploaded modules and MCP tools are known only with --server."
    return replace(problem, cause=f"{problem.cause} {advice}") if problem.cause.startswith(NO_ACTION) else problem
