"""A scripted model and a scripted runner, and nodes that use them."""

import json
import os
import sys
from pathlib import Path

from engine.models import Runner

BROKEN = (500, {"error": {"message": "try again"}})

# Its input names a log, to which it adds what it was given, and says what to do on each attempt.
RUNNER = """
import json, os, signal, subprocess, sys, time
task = json.load(sys.stdin)
log, script = task["input"]["log"], task["input"]["script"]
def alive(pid):
    return os.path.exists(f"/proc/{pid}") and ") Z " not in open(f"/proc/{pid}/stat").read()
earlier = [json.loads(line) for line in open(log)]
act, pids = script[len(earlier)], [os.getpid()]
if act in ("hang", "stubborn", "litter", "report_and_hang"):
    if act == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids += [subprocess.Popen(["sleep", "300"], start_new_session=apart).pid for apart in (False, True)]
reports = {"blocked": '{"status": "blocked", "reason": "no access"}', "garbled": '{"status": "finished"}'}
if act in ("done", "litter", "noisy", "report_and_hang", "wait", *reports):
    open(os.environ["PLANPIN_REPORT"], "w").write(reports.get(act, '{"status": "done", "output": {"fixed": 1}}'))
rivals = [pid for seen in earlier for pid in seen["pids"] if alive(pid)]
with open(log, "a") as lines:
    print(json.dumps(task | {"pids": pids, "rivals": rivals, "environment": dict(os.environ)}), file=lines)
if act == "noisy":
    print("x" * 1_000_000, os.environ.get("RUNNER_KEY"), "the end", flush=True)
while act == "wait" and not os.path.exists(log + ".go"):
    time.sleep(0.02)
if act in ("hang", "stubborn", "report_and_hang"):
    time.sleep(300)
sys.exit({"crash": 1, "limited": 75}.get(act, 0))
"""
COMMAND = [sys.executable, "-S", "-c", RUNNER]


def says(content=None, *calls, finish="stop"):
    """A completion. Each call is a tool's name and its arguments, as an object or as raw text."""
    message = {"role": "assistant", "content": content}
    for number, (name, arguments) in enumerate(calls):
        function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        message.setdefault("tool_calls", []).append({"id": f"call_{number}", "type": "function", "function": function})
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    return 200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def charge_call(customer, cents=100):
    return "stripe_charge_create", {"customer": customer, "payment_method": "pm_card_visa", "amount_cents": cents}


def charges(customer, cents=100):
    return says(None, charge_call(customer, cents))


def verdict(accept, reason=""):
    return says(json.dumps({"accept": accept, "reason": reason}))


class Model:
    """Answers the model `small` from `replies` and the model `strict` from `verdicts`. The last of each repeats."""

    def __init__(self, provider):
        self.replies, self.verdicts = [says("A draft.")], [verdict(False, "too vague")]
        self.asked, self.judged = [], []
        provider.model = self

    def __call__(self, request):
        seen, script = (self.judged, self.verdicts) if request["model"] == "strict" else (self.asked, self.replies)
        seen.append(request)
        return script[min(len(seen), len(script)) - 1]

    def told(self):
        """The last message of the last request."""
        return self.asked[-1]["messages"][-1]["content"]


def agent(max_steps=5, retries=0, budget=None, **more):
    return {
        "id": "help",
        "type": "agent",
        "connection": "llm",
        "model": "small",
        "system": "Settle the ticket.",
        "input_from": "a ticket",
        "tools": ["stripe.charge_create"],
        "retry": {"max": retries, "backoff_s": 0},
        "budget": {"max_steps": max_steps, "max_tool_calls": 9, "max_spend_cents": 1000, **(budget or {})},
        **more,
    }


def draft(name="draft", **more):
    return {"id": name, "type": "model", "connection": "llm", "model": "small", "prompt": "Write.", **more}


def judge(**more):
    return {"model": "strict", "criteria": "Precise.", "max_attempts": 3, **more}


def task(**more):
    return {
        "id": "fix",
        "type": "task",
        "runner": "coder",
        "input_from": "{{ctx.job}}",
        "retry": {"backoff_s": 0},
        **more,
    }


def add_runner(**fields):
    return Runner.objects.create(**{"name": "coder", "command": COMMAND, **fields})


class Job:
    """A task's input, and what its runner was given on each attempt."""

    def __init__(self, folder, *script):
        self.log = Path(folder) / "log"
        self.log.touch()
        self.input = {"log": str(self.log), "script": list(script)}

    def given(self):
        return [json.loads(line) for line in self.log.read_text().splitlines(keepends=True) if line.endswith("\n")]

    def alive(self):
        return [pid for seen in self.given() for pid in seen["pids"] if is_alive(pid)]

    def let_go(self):
        Path(f"{self.log}.go").touch()


def is_alive(pid):
    try:
        os.kill(pid, 0)
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def attempts(run, node=None):
    return list(run.steps.get(**{"node": node} if node else {}).attempts.filter(effect=None).order_by("id"))


def outcomes(run, node=None):
    return [attempt.outcome for attempt in attempts(run, node)]


def events(run, kind):
    return [event.data for event in run.events.filter(kind=kind).order_by("number")]
