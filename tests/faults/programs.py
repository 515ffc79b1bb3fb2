"""The fault run's programs: a script bills through the gateway while it, the web server and the workers are killed."""

import contextlib
import subprocess
import sys
import time
from collections import Counter

from engine.sealing.verifier import read_public_keys, verify

CUSTOMERS = 40
SCRIPT = """
import json, sys, urllib.error, urllib.request
from concurrent.futures import ThreadPoolExecutor

url, key, tag, customers = sys.argv[1:]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

def post(path, body, kind):
    headers = {"Authorization": "Bearer " + key, "Content-Type": kind}
    with opener.open(urllib.request.Request(url + path, body.encode(), headers), timeout=60) as answer:
        assert json.load(answer).get("ok", True)

def bill(number):
    form = f"amount=500&currency=usd&customer=cus_{tag}_{number}&payment_method=pm_card_visa&confirm=true"
    post("/stripe/v1/payment_intents", form, "application/x-www-form-urlencoded")
    post("/crm/hook", json.dumps({"to": f"cus_{tag}_{number}"}), "application/json")

with ThreadPoolExecutor(4) as pool:
    list(pool.map(bill, range(int(customers))))
"""
ALLOW = [
    {"action": "stripe.charge_create", "count": CUSTOMERS, "spend": {"USD": 500 * CUSTOMERS}},
    {"connection": "crm", "method": "POST", "path": "/hook", "count": CUSTOMERS},
]


class Programs:
    """Runs one program after another, and starts each again until it has got through."""

    def __init__(self, planpin, provider, server, kill_a_worker):
        self._planpin, self._provider, self._server, self._kill_a_worker = planpin, provider, server, kill_a_worker
        self._author, self._approver = planpin.add_user("scripter", "author"), planpin.add_user("checker", "approver")
        self.faults, self.wrong, self.runs = Counter(), [], 0

    def storm(self, kills, dice):
        while self.faults.total() < kills:
            self.runs += 1
            workflow = {"nodes": [{"id": "script", "type": "program", "allow": ALLOW}]}
            run = self._api("POST", "runs/", {"workflow": workflow})[1]
            self._see_through(run["id"], kills, dice)
            self._judge(self._planpin.settled(run["id"], self._author))
        return {"runs": self.runs, "faults": dict(self.faults)}

    def _api(self, method, path, body=None):
        return self._planpin.api(method, path, self._author, body)

    def _see_through(self, run_id, kills, dice):
        give_up_at = time.monotonic() + 900
        while time.monotonic() < give_up_at:
            self._answer_truthfully(run_id)
            status, gateway = self._api("POST", f"runs/{run_id}/gateway/", {})
            if status != 201:
                time.sleep(0.2)
                continue
            command = [sys.executable, "-c", SCRIPT, gateway["url"], gateway["key"], str(self.runs), str(CUSTOMERS)]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as script:
                if self.faults.total() < kills:
                    self._strike(script, dice)
            if script.returncode == 0 and self._api("POST", f"runs/{run_id}/finish/", {})[0] == 200:
                return
        raise AssertionError(f"run {run_id} never got through")

    def _strike(self, script, dice):
        """Strikes once the script has made a few new calls, so that some are in flight."""
        calls = self._provider.calls + dice.randint(1, 20)
        while self._provider.calls < calls:
            with contextlib.suppress(subprocess.TimeoutExpired):
                script.wait(0.005)
                return
        self.faults[victim := dice.choice(["program", "server", "worker"])] += 1
        if victim == "program":
            script.kill()
        elif victim == "worker":
            self._kill_a_worker()
        else:
            self._server.kill()
            self._server.start()
            self._server.wait_until(self._planpin.healthy, "/healthz answers")

    def _answer_truthfully(self, run_id):
        request_id = self._api("GET", f"runs/{run_id}/")[1]["open_request"]
        if request_id is None:
            return
        request, outcomes = self._api("GET", f"approvals/{request_id}/")[1], {}
        # A start that fails early leaves earlier hooks unreplayed, so one of its new hooks may be put to people.
        if request["kind"] not in ("plan", "unknown_outcome", "checkpoint"):
            self.wrong.append(f"run {run_id} asked without need: {request['reason']}")
        for effect in self._api("GET", f"runs/{run_id}/effects/?state=unknown")[1]["results"]:
            if effect["id"] in request["document"]["details"].get("effects", ()):
                args = effect["args"]
                arrived = (
                    args["body"] in self._provider.hooks if "body" in args else args["customer"] in self._charged()
                )
                outcomes[effect["id"]] = "happened" if arrived else "resend"
        self._planpin.approve(run_id, self._approver, outcomes=outcomes)

    def _charged(self):
        return [charge["customer"] for charge in self._provider.charges]

    def _judge(self, run):
        customers = sorted(f"cus_{self.runs}_{number}" for number in range(CUSTOMERS))
        told = [hook["to"] for hook in self._provider.hooks]
        charged, told = (sorted(name for name in names if name in customers) for names in (self._charged(), told))
        checks = {
            "it did not charge each customer once": charged == customers,
            "it did not tell each customer once": told == customers,
            "its spend is not the ledger's": run["spent"] == {"USD": 500 * CUSTOMERS},
            "it did not succeed": (run["state"], run["effects"]["succeeded"]) == ("succeeded", 2 * CUSTOMERS),
        }
        self.wrong += [f"run {run['id']}: {fault}" for fault, fine in checks.items() if not fine]
        headers = {"Authorization": f"Bearer {self._author}"}
        receipt = self._planpin.request("GET", f"/api/v1/runs/{run['id']}/receipt/", headers=headers)
        verify(receipt.data.splitlines(), read_public_keys(self._planpin.set_up("key", "show").encode()))
