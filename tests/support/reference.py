"""Writes docs/reference.md from the workflow's keys, the actions' schemas and the command line's definitions."""

import textwrap
from collections import defaultdict

from typer.main import get_command

from console.cli import app
from engine.actions.catalog import load_catalog
from engine.core.data import dumps
from engine.workflow.keys import ENTRY, NODE, NODE_TYPES, STAGE_TYPES, WORKFLOW
from tests.support.manual import DOCS

PAGE = DOCS / "reference.md"
REGENERATE = "python -m tests.support.reference"


def codes(names):
    return ", ".join(f"`{name}`" for name in names)


def bullet(text, depth=0):
    margin = "  " * depth
    indents = {"initial_indent": f"{margin}- ", "subsequent_indent": f"{margin}  "}
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False, **indents)


def field_lines(fields, seen, depth=0):
    """Describe each (name, text, required, schema, inner keys). One that `seen` has described is only named."""
    named, described = [], defaultdict(list)
    for name, text, required, schema, inner in fields:
        choices = [choice for choice in schema.get("enum", ()) if choice.isupper()] or schema.get("enum", ())
        notes = [*(["required"] if required else []), *([codes(choices)] if choices else [])]
        label = f"`{name}`" + (f" ({'; '.join(notes)})" if notes else "")
        if text and (name, text) in seen:
            named.append(f"`{name}`" + (" (required)" if required else ""))
        elif text:
            described[text].append((label, inner))
        else:
            named.append(label)
        seen.add((name, text))
    for text, alike in described.items():
        yield bullet(f"{', '.join(label for label, _ in alike)}: {text}", depth)
        for _, inner in alike:
            yield from key_lines(inner or {}, seen, depth + 1)
    if named:
        yield bullet(("Also " if described else "") + ", ".join(named) + ".", depth)


def key_lines(keys, seen, depth=0):
    fields = [(name, key.about, key.required, key.schema, key.keys) for name, key in keys.items()]
    return field_lines(fields, seen, depth)


def workflow_lines():
    seen = set()
    yield from ["## Top-level keys", "", "A workflow has `nodes`, and may have:", "", *key_lines(WORKFLOW, seen), ""]
    yield from [
        "## Keys of any node",
        "",
        "A node has a `type`, which is one of the headings below, and these keys:",
        "",
        *key_lines(NODE, seen),
        "",
    ]
    for name, keys in NODE_TYPES.items():
        yield from [f"### `{name}`", "", *key_lines(keys, seen), ""]
        if name == "program":
            yield from ["An entry of `allow` has:", "", *key_lines(ENTRY, seen), ""]
        if name == "each":
            stage = STAGE_TYPES["effect"]
            yield from [f"Its nodes can be {codes(STAGE_TYPES)}, and also take:", "", *key_lines(stage, seen), ""]


def action_lines():
    seen, alike = set(), defaultdict(list)
    for action in load_catalog().actions():
        alike[dumps(action.schema), action.action_class].append(action)
    yield from ["## Actions", ""]
    for actions in alike.values():
        action = actions[0]
        facts = [action.action_class.value, *([f"counts {action.noun[1]}"] if action.writes else [])]
        if action.writes and action.key_lifetime_s:
            facts.append(f"safe to resend for {action.key_lifetime_s / 3600:g} hours")
        yield bullet(f"**{codes(one.id for one in actions)}** ({', '.join(facts)})")
        required = action.schema.get("required", ())
        arguments = action.schema["properties"].items()
        fields = [(name, schema.get("description"), name in required, schema, None) for name, schema in arguments]
        yield from field_lines(fields, seen, 1)
    yield ""


def command_lines(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from command_lines(command, (*path, name))
            continue
        arguments = [one.metavar for one in command.params if one.param_type_name == "argument"]
        options = [
            f"{one.opts[0]} {one.metavar or ''}".strip() for one in command.params if one.param_type_name == "option"
        ]
        usage = " ".join([*path, name, *arguments])
        summary = " ".join(command.help.split("\n\n")[0].split())
        yield bullet(f"**`{usage}`**: {summary}" + (f" Options: {codes(options)}." if options else ""))


def reference():
    lines = [
        "# Reference",
        "",
        "This page lists the keys of a [workflow](workflows.md), the arguments of the [actions](actions.md) and the",
        f"[commands](commands.md). A name is explained where it first appears. `{REGENERATE}`",
        "generates the page.",
        "",
        *workflow_lines(),
        *action_lines(),
        "## Commands",
        "",
        "`planpin COMMAND --help` explains each option.",
        "",
        *command_lines(get_command(app)),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
