"""The commands that the manual prints. Those that would reach a server or a provider are only read, not run."""

import json
import shlex
from itertools import takewhile
from pathlib import Path

import pytest

from engine.models import Module
from tests.support.manual import DOCS, PAGES, examples


def commands_in(page):
    """The arguments of each `planpin` line, without its redirection."""
    for block in examples(page, "sh"):
        line = ""
        for part in block.replace("\\\n", "").splitlines():
            line += part
            if line.count("'") % 2 == 0:  # a quoted argument may go on over several lines
                words, line = shlex.split(line, comments=True), ""
                if "planpin" in words[:2]:
                    yield list(takewhile(lambda word: word != ">", words[words.index("planpin") + 1 :]))


def each(commands):
    assert commands
    return pytest.mark.parametrize("command", commands, ids=lambda command: " ".join(command[:3]))


COMMANDS = [command for page in PAGES for command in commands_in(page)]


@each(COMMANDS)
def test_each_command_and_its_options_exist(planpin, command):
    assert f"Usage: planpin {command[0]}" in planpin(*takewhile(lambda word: word != "--", command), "--help").out


@pytest.mark.django_db(transaction=True)
@each([command for command in COMMANDS if command[1:2] == ["add"]])
def test_each_command_that_adds_something_adds_it(planpin, command, certificate, tmp_path, monkeypatch):
    public, private = Path(certificate[1]).read_text().split("-----BEGIN PRIVATE")
    files = {"client.crt": public, "client.key": f"-----BEGIN PRIVATE{private}", "proxy.txt": "a sample password"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    manifest = json.loads((DOCS.parent / "console/demo/examples/helpdesk/module.json").read_text())
    Module.objects.create(module_id=manifest["id"], manifest=manifest, handler="")  # a how-to uploads this first
    planpin(*command, stdin="a sample secret")
    assert planpin(command[0], "list").out.startswith(command[2] + "\t")


def test_the_example_of_a_plan_runs_in_a_checkout(planpin, monkeypatch):
    monkeypatch.chdir(DOCS.parent)
    [command] = commands_in("commands.md")
    assert "stripe.refund_create" in planpin(*command).out
