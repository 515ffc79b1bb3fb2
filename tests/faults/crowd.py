"""The people of the fault run. They give every command and every kind of decision, often all at once."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from urllib3.exceptions import HTTPError

from engine.actions.stripe.writes import EFFECT_KEY
from tests.support.flows import FETCH, charge, customers, dunning, flow, hook, stage

ENDED = {"succeeded", "partial", "failed", "rejected", "cancelled"}
RUNS_AT_ONCE, ROWS = 6, 150


@dataclass
class Submitted:
    tag: str  # on every write of the run, so that the ledger can tell runs apart
    items: int | None  # in its list, where that is known
    commands: int = 0


class Crowd:
    def __init__(self, planpin, provider, seed):
        self._planpin, self._provider, self._seed = planpin, provider, seed
        self.author = planpin.add_user("author", "author")
        self._approvers = [planpin.add_user(name, "approver") for name in ("approver", "second")]
        self.runs, self._live = {}, set()
        self.no_more_runs, self.leave = threading.Event(), threading.Event()
        provider.rows = customers(ROWS)

    def act(self):
        with ThreadPoolExecutor(3) as self._hands:
            while not self.leave.wait(0.2) and (self._live or not self.no_more_runs.is_set()):
                with contextlib.suppress(HTTPError, ValueError, Unavailable):
                    while len(self._live) < RUNS_AT_ONCE and not self.no_more_runs.is_set():
                        self._submit(len(self.runs))
                    for run_id in sorted(self._live):
                        self._process(run_id)

    def _call(self, method, path, token, body=None, **headers):
        headers["Authorization"] = f"Bearer {token}"
        response = self._planpin.request(method, f"/api/v1/{path}", json=body, headers=headers)
        if response.status >= 500:
            raise Unavailable
        return response.json()

    def _submit(self, number):
        """After a lost answer the same number comes round again, with the same idempotency key."""
        dice, tag = random.Random(f"{self._seed} run {number}"), f"run {number}"
        shape, items = (
            dice.choice(["fetched", "fetched", "known", "keyed", "hooks", "fallback", "each", "each"]),
            dice.randint(20, ROWS),
        )
        args = {"amount_cents": dice.choice([100, 2500]), "description": tag}
        if shape == "fetched":
            nodes, items = [FETCH, charge(bound=dice.choice([1, ROWS]), args=args)], ROWS
        elif shape == "hooks":
            nodes = [hook(body={"to": "{{ctx.item.customer}}", "tag": tag})]
        elif shape == "fallback":
            code = 'output = [each["item"] for each in input if each["state"] == "failed"]'
            unpaid = {"id": "unpaid", "type": "transform", "input_from": "{{nodes.charge.outcomes}}", "code": code}
            backup = charge("{{nodes.unpaid.output}}", ROWS, args | {"payment_method": "pm_backup"}, id="backup")
            nodes, items = [FETCH, charge(bound=ROWS, args=args), unpaid, backup], None
        elif shape == "each":
            noted = stage(hook(), id="noted", body={"to": "paid {{ctx.item.customer}}", "tag": tag})
            told = stage(hook(), id="told", if_refused="charge", body={"to": "told {{ctx.item.customer}}", "tag": tag})
            each = dunning("{{nodes.fetch.rows}}", nodes=[stage(charge(args=args)), noted, told])
            nodes, items = [FETCH, each | {"for_each_max_size": dice.choice([1, ROWS])}], None
        elif shape == "keyed":  # neighbouring runs hold the same invoices
            tag = f"invoices {number // 10}"
            key = tag + " {{ctx.item.customer}}"
            nodes = [charge("{{ctx.rows}}", args={"amount_cents": 700, "description": tag}, once_key=key)]
        else:
            nodes = [charge("{{ctx.rows}}", args=args)]
        body = {"workflow": flow(*nodes), "inputs": {"rows": customers(items or 0)}}
        run = self._call("POST", "runs/", self.author, body, **{"Idempotency-Key": str(number)})
        self.runs[run["id"]] = Submitted(tag, items)
        self._live.add(run["id"])

    def _process(self, run_id):
        run = self._call("GET", f"runs/{run_id}/", self.author)
        dice = random.Random(f"{self._seed} {self.runs[run_id].tag} {len(run['pins'])} {run['effects']}")
        if run["open_request"]:
            self._decide(run_id, self._call("GET", f"approvals/{run['open_request']}/", self.author), dice)
        elif run["state"] in ENDED and run["effects"]["unknown"]:
            self._call("POST", f"runs/{run_id}/reconcile/", self.author, {})
        elif run["state"] in ENDED:
            self._think_again(run, dice)
        elif run["state"] == "paused":
            self._call("POST", f"runs/{run_id}/resume/", self.author, {})
        elif (chance := dice.random()) < 0.04:
            self._call("POST", f"runs/{run_id}/{'cancel' if chance < 0.01 else 'pause'}/", self.author, {})

    def _think_again(self, run, dice):
        """Retry or undo a run that has ended, or ask for both at once. An undo whose answer is lost is found later."""
        submitted = self.runs[run["id"]]
        wishes = dice.choices([["retry"], ["retry", "undo"], ["undo"], []], [12, 2, 2, 4])[0]
        verbs = [verb for verb in wishes if verb in run["commands"] and submitted.commands < 3]
        submitted.commands += 1
        list(self._hands.map(lambda verb: self._call("POST", f"runs/{run['id']}/{verb}/", self.author, {}), verbs))
        for event in self._call("GET", f"runs/{run['id']}/events/?kind=run.undo", self.author)["results"]:
            if (undo_id := event["data"]["run"]) not in self.runs:
                self.runs[undo_id] = Submitted(f"undo {undo_id}", None)
                self._live.add(undo_id)
        if not verbs:
            self._live.discard(run["id"])

    def _decide(self, run_id, request, dice):
        path, yes = f"approvals/{request['id']}/decisions/", {"decision": "approve", "digest": request["digest"]}
        if request["kind"] == "unknown_outcome":
            if request["document"]["details"]["may_resend"] and dice.random() < 0.1:
                self._call("POST", f"runs/{run_id}/cancel/", self.author, {})  # its doubt is reconciled later
            else:
                self._call("POST", path, self._approvers[0], yes | {"outcomes": self._what_happened(run_id, request)})
            return
        if request["kind"] in ("overrun", "checkpoint") and dice.random() < 0.5:
            yes |= {"limit": {"count": dice.randint(1, ROWS)}, "rest": dice.choice(["ask", "ask", "skip"])}
        rivals = [
            (path, self._approvers[1], yes),
            (path, self._approvers[1], {"decision": "reject", "digest": request["digest"], "comment": "No."}),
            (f"runs/{run_id}/cancel/", self.author, {}),
        ]
        racing = [(path, self._approvers[0], yes), *dice.choices(rivals, [8, 1, 1])]
        list(self._hands.map(lambda call: self._call("POST", *call), racing))

    def _what_happened(self, run_id, request):
        """The truth, from the provider's books."""
        made = self._provider.charges + self._provider.refunds
        arrived = {each["metadata"].get(EFFECT_KEY): {"happened": each["id"]} for each in made}
        hooks = list(self._provider.hooks)
        unknown = self._call("GET", f"runs/{run_id}/effects/?state=unknown&page_size=200", self.author)["results"]
        arrived |= {effect["id"]: "happened" for effect in unknown if effect["args"].get("body") in hooks}
        missing = "resend" if request["document"]["details"]["may_resend"] else "unsent"
        return {effect: arrived.get(effect, missing) for effect in request["document"]["details"]["effects"]}


class Unavailable(Exception):
    """The console has no database just now."""
