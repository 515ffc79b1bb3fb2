"""`planpin exec` as a real process, against the real web server, with the how-to's own scripts and commands."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from console.accounts.tokens import issue_token
from console.api.runs import run_json
from console.cli.exec import _Supervisor
from engine import api
from engine.models import Hold, Run, Stop
from tests.support.engine import names, wait_for, worker_pool
from tests.support.flows import charge, customers, flow
from tests.support.listening import listener  # noqa: F401
from tests.support.manual import DOCS, examples
from tests.support.people import person
from tests.support.programs import HOOKS, Started, program, serving

HOW_TO = "how-to/guard-a-script.md"
SCRIPTS = dict(re.findall(r"`(\w+\.\w+)`:\n\n```\w+\n(.*?)```", (DOCS / HOW_TO).read_text(), re.DOTALL))
COMMANDS = {words[-1]: words[2:] for words in map(shlex.split, examples(HOW_TO, "sh"))}
NODE_MODULES = DOCS.parent / "tests/node/node_modules"
THREE = "{action: stripe.charge_create, count: 3, spend: {USD: 15000}}"
CHARGING = """
import os, pathlib, sys, time, urllib.request
assert "PLANPIN_TOKEN" not in os.environ
for number in range(int(sys.argv[1])):
    form = f"amount=5000&currency=usd&customer=cus_{number}&payment_method=pm_card_visa&confirm=true"
    headers = {"Authorization": "Bearer " + os.environ["PLANPIN_GATEWAY_KEY"]}
    url = os.environ["PLANPIN_GATEWAY"] + "/stripe/v1/payment_intents"
    urllib.request.urlopen(urllib.request.Request(url, form.encode(), headers)).close()
if sys.argv[2:] == ["linger"]:
    time.sleep(60)
sys.exit(int(os.environ.get("STATUS", 0)))
"""


@pytest.fixture
def start(engine, settings, tmp_path):
    """Starts `planpin exec` with these arguments, in a folder that has the scripts."""
    token, started = issue_token(person("author", "author"), "exec", scopes=["submit"]), []
    person("approver", "approver")
    for name, text in (SCRIPTS | {"charging.py": CHARGING}).items():
        (tmp_path / name).write_text(text)
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    with serving(settings) as url, worker_pool():
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        given = {"PLANPIN_URL": url, "PLANPIN_TOKEN": token, "PATH": path, "no_proxy": "*", "NO_PROXY": "*"}

        def run(*arguments, **more):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
            command = ["planpin", "exec", *arguments]
            started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | given | more, **pipes))
            return started[-1]

        yield run
        for process in started:
            process.kill()
            process.communicate()


def approve(engine, kind, **terms):
    engine.grant(wait_for(Hold.objects.filter(state="open").first).run, kind, **terms)


def ending(process, status=0):
    out, err = process.communicate(timeout=90)
    assert process.returncode == status, out + err
    return out, err


@pytest.mark.parametrize("script", ["refund.py", "refund.mjs"])
def test_stripes_sdks_refund_as_the_how_to_says(engine, provider, start, script):
    if script.endswith("mjs") and not NODE_MODULES.exists():
        pytest.skip("It needs `npm ci` in tests/node.")
    provider.add_payment("pi_1", 900), provider.add_payment("pi_2", 900)
    process = start(*COMMANDS[script])
    approve(engine, "plan")
    out, err = ending(process)
    assert out.endswith("succeeded\nsucceeded\n") and [refund["amount"] for refund in provider.refunds] == [500, 500]
    assert "2 of 2 allowed, $10.00. Run state: succeeded." in err and "/receipt/" in err


def test_curl_posts_as_the_how_to_says(engine, provider, start):
    process = start(*COMMANDS["notify.sh"])
    while "Asked: approver." not in (line := process.stderr.readline()):
        assert line
    approve(engine, "plan")
    assert ending(process)[0] == '{"received": true}' and provider.hooks == [{"text": "The outage is over."}]


def test_openais_client_streams_as_the_how_to_says(engine, start, listener):  # noqa: F811
    model = listener()
    events = [{"choices": [{"delta": {"content": word}}]} for word in ("We are ", "sorry.")]
    events.append({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}})
    pieces = [f"data: {text}\n\n".encode() for text in (*map(json.dumps, events), "[DONE]")]
    model.answer = lambda seen: (200, {"Content-Type": "text/event-stream"}, pieces)
    price = {"currency": "USD", "input_per_million": "1", "output_per_million": "1"}
    engine.connect("llm", "openai", base_url=model.url, options={"prices": {"small": price}})
    assert ending(start(*COMMANDS["draft.py"]))[0] == "We are sorry."
    assert [effect.state for effect in Run.objects.get().effects] == ["succeeded"]


def test_an_mcp_client_calls_tools_as_the_how_to_says(engine, start, desk):
    desk.connect()
    process = start(*COMMANDS["close.py"])
    assert wait_for(Hold.objects.first).document["plan"]["count"]["value"] == 3 and not desk.done
    approve(engine, "plan")
    assert ending(process)[0].endswith("Closed.\n" * 3) and desk.done == [1, 2, 3]


def test_it_starts_the_command_again_after_an_overrun_is_approved(engine, start):
    process = start("--allow", THREE, "--", "python", "charging.py", "5")
    approve(engine, "plan")
    approve(engine, "overrun", ceilings={"script": {"count": 5, "spend": {"USD": 25_000}}})
    ending(process)
    assert engine.charged() == names(5) and Run.objects.get().title == "python charging.py"


def test_a_signal_reaches_the_command_and_a_failed_command_can_be_resumed(engine, provider, start):
    process = start("--allow", THREE, "--", "python", "charging.py", "2", "linger")
    approve(engine, "plan")
    wait_for(lambda: len(provider.charges) == 2)
    process.send_signal(signal.SIGTERM)
    resume = ["--resume", str(Run.objects.get().id), "--", "python", "charging.py"]
    assert shlex.join(resume) in ending(process, 128 + signal.SIGTERM)[1]
    ending(start(*resume, "2", STATUS="7"), 7)
    ending(start(*resume, "3"))
    assert engine.charged() == names(3) and Run.objects.get().state == "succeeded"


def test_a_command_that_ignores_a_refusal_leaves_its_run_to_be_resumed(engine, provider, start):
    api.set_halted(True)
    command = ["--", "sh", "-c", "python charging.py 1; true"]
    process = start("--allow", THREE, *command)
    approve(engine, "plan")
    assert "1 of the program's writes was refused" in ending(process, 1)[1]
    api.set_halted(False)
    ending(start("--resume", str(Run.objects.get().id), *command))
    assert engine.charged() == names(1) and Run.objects.get().state == "succeeded"


def test_a_rejected_program_never_starts(engine, start):
    process = start("--allow", THREE, "--", "echo", "started")
    api.refuse(wait_for(Hold.objects.first), by="approver", comment="Not today.")
    out, err = ending(process, 1)
    assert not out and "Not today." in err


@pytest.mark.parametrize(
    ("stop", "finished", "rehearse", "suggested"),
    [
        ("", False, False, True),
        ("", True, True, True),
        ("", True, False, False),
        (Stop.CANCEL, False, False, False),
        (Stop.REJECT, False, False, False),
    ],
)
def test_resuming_is_suggested_only_if_the_program_can_start_again(engine, capsys, stop, finished, rehearse, suggested):
    author, workflow = (
        person("author", "author"),
        program(rehearse=True, writes=["crm"]) if rehearse else program(HOOKS),
    )
    script = Started(run := engine.work(engine.submit(workflow)) if rehearse else engine.run(workflow))
    if finished:
        script.finish()
    Run.objects.update(stop=stop)  # as while its last calls are accounted for
    seen = run_json(author, run.id)
    _Supervisor(SimpleNamespace(call=lambda *request: seen), seen, ["echo"])._sum_up()
    assert (seen["state"], "--resume" in capsys.readouterr().err) == ("running", suggested)


def test_resuming_is_not_suggested_for_a_run_with_no_program(engine, start):
    process = start("--resume", str(engine.submit(flow(charge(customers(1)))).id), "--", "echo")
    while "Waiting for approval" not in (line := process.stderr.readline()):
        assert line
    process.send_signal(signal.SIGINT)
    err = process.stderr.read()
    assert "Run state: awaiting approval." in err and "--resume" not in err
