"""Judging the fault run by what the provider received."""

import json
from collections import Counter, defaultdict

import psycopg

from engine.actions.stripe.writes import EFFECT_KEY
from engine.sealing.replay import Unsound
from engine.sealing.verifier import read_public_keys, verify

# Why an item may go unsent. Any other reason means that it was lost.
EXCUSES = ("left_out", "already_sent", "made_up_for", "card_declined", "declined", "unsent")


def subject_of(fields):
    """What a write is about: a refund's payment, a charge's customer or a hook's addressee."""
    return fields.get("payment_intent") or fields.get("customer") or fields.get("body", fields)["to"]


def judge(planpin, database_url, provider, crowd):
    wrong, received = [], defaultdict(dict)  # for each run, the amount that arrived for each subject
    run_of_tag = {submitted.tag: run_id.replace("-", "") for run_id, submitted in crowd.runs.items()}
    writes = [
        (made["metadata"][EFFECT_KEY][:32], made.get("description"), subject_of(made), made["amount"])
        for made in provider.charges + provider.refunds
    ] + [(run_of_tag[body["tag"]], body["tag"], subject_of(body), 0) for body in provider.hooks]
    for run, _, subject, amount in writes:
        received[run][subject] = amount
    wrong += [f"sent twice: {write}" for write, times in Counter(write[1:3] for write in writes).items() if times > 1]

    keys, states = read_public_keys(planpin.set_up("key", "show").encode()), Counter()
    with psycopg.connect(database_url) as database:
        for run_id, submitted in crowd.runs.items():
            run = planpin.api("GET", f"runs/{run_id}/", crowd.author)[1]
            states[run["state"]] += 1
            faults = _judge_run(database, run, submitted, received[run_id.replace("-", "")])
            headers = {"Authorization": f"Bearer {crowd.author}"}
            try:
                verify(
                    planpin.request("GET", f"/api/v1/runs/{run_id}/receipt/", headers=headers).data.splitlines(), keys
                )
            except Unsound as fault:
                faults.append(f"its receipt fails at {fault}")
            wrong += [f"run {run_id}: {fault}" for fault in faults]

        def figure(sql):
            return int(database.execute(sql).fetchone()[0] or 0)

        beyond_the_ledger = figure("SELECT sum(used) FROM engine_budgetuse") - sum(write[3] for write in writes)
        if beyond_the_ledger:
            wrong.append(f"the shared budget differs from the ledger by {beyond_the_ledger}")
        return {
            "runs": dict(states),
            "calls": provider.calls,
            "writes in the ledger": len(writes),
            "takeovers with calls in flight": figure("SELECT count(*) FROM engine_event WHERE kind = 'run.recovered'"),
            "calls in flight at a takeover": figure("SELECT count(*) FROM engine_attempt WHERE budget LIKE '%crash'"),
            "settled by a person": figure("SELECT count(*) FROM engine_attempt WHERE budget = 'person'"),
            "runs reconciled": figure("SELECT count(DISTINCT run_id) FROM engine_event WHERE kind = 'run.reconcile'"),
            "commands": {
                verb: figure(f"SELECT count(*) FROM engine_event WHERE kind = 'run.{verb}'")
                for verb in ("retry", "undo", "pause", "cancel")
            },
            "made up for": figure("SELECT count(*) FROM engine_effect WHERE reason = 'made_up_for'"),
            "wrong": wrong,
        }


def _judge_run(database, run, submitted, received):
    effects = database.execute(
        "SELECT args, e.state, CASE WHEN error_code = '' THEN reason ELSE error_code END, amount FROM engine_effect e "
        "JOIN engine_step s ON s.id = step_id WHERE run_id = %s AND writes AND NOT superseded",
        [run["id"]],
    ).fetchall()
    meters = database.execute("SELECT metered FROM engine_step WHERE run_id = %s", [run["id"]]).fetchall()
    succeeded = {subject_of(json.loads(args)): amount for args, state, _, amount in effects if state == "succeeded"}
    allowances = run["pins"][-1]["document"]["allowances"].values() if run["pins"] else []
    allowed = [sum(a["count"] for a in allowances), sum(a["spend"].get("USD", 0) for a in allowances)]
    metered = [json.loads(text) for (text,) in meters]
    stopped = run["state"] in ("cancelled", "rejected")
    items = database.execute(
        "SELECT i.state, i.row FROM engine_eachitem i JOIN engine_step s ON s.id = step_id WHERE run_id = %s",
        [run["id"]],
    ).fetchall()
    owed = {"done": ["{}", "paid {}"], "handled": ["told {}"]}
    finished = {one.format(json.loads(row)["customer"]) for state, row in items for one in owed.get(state, ())}
    checks = {
        "an item is left waiting": all(state != "waiting" for state, _ in items),
        "a finished item lacks a write": finished <= received.keys(),
        "a record came with no charge": all(to[5:] in received for to in received if to.startswith("paid ")),
        "it exceeded its pin": len(received) <= allowed[0] and sum(received.values()) <= allowed[1],
        "it reports a write that never arrived": succeeded.items() <= received.items(),
        "a write arrived that it does not report": received.items() <= succeeded.items(),
        "it is left in doubt": not run["effects"]["unknown"],
        "it failed": run["state"] != "failed",
        "items are missing from its list": stopped or submitted.items in (None, len(effects)),
        "its spend is not the ledger's": run["spent"].get("USD", 0) == sum(succeeded.values()),
        "its tally is not its rows'": +Counter(run["effects"]) == Counter(state for _, state, _, _ in effects),
        "its meter is not the ledger's": (
            sum(size.get("count", 0) for size in metered) == len(succeeded)
            and sum(size.get("spend", {}).get("USD", 0) for size in metered) == sum(succeeded.values())
        ),
    }
    excuses = [*EXCUSES, "not_reached"] if stopped or run["error"].startswith("Rejected") else EXCUSES
    lost = [effect for effect in effects if effect[1] != "succeeded" and effect[2] not in excuses]
    # A backup card is no longer wanted once a retry has charged the first one.
    lost = [
        each for each in lost if not (each[2] == "no_longer_wanted" and subject_of(json.loads(each[0])) in succeeded)
    ]
    return [fault for fault, fine in checks.items() if not fine] + [f"lost: {effect}" for effect in lost[:3]]
