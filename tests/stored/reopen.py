"""Opens the data folder in PLANPIN_HOME as this version, on the day that it was stored, and finishes its held run."""

import json
import sys
from datetime import datetime

import time_machine
from django.conf import settings

from console.config.startup import open_database
from console.demo.provider import PracticeProvider
from tests.stored.make import approve
from tests.support.flows import charge, customers, flow


def main(facts):
    open_database()
    from django.apps import apps

    from engine import api
    from engine.models import Connection, Effect, Run

    rows = {label: len(list(apps.get_model(label)._base_manager.values())) for label in facts["rows"]}
    secret = api.endpoint(Connection.objects.get(name="stripe")).secret
    stored = Effect.objects.filter(action="stripe.charge_create", state="succeeded").first()
    found = list(api.find_writes(stored.recipient.upper()).values_list("pk", flat=True))
    provider, held = PracticeProvider().start(), Run.objects.get(pk=facts["held"])
    Connection.objects.filter(name="stripe").update(base_url=provider.url)
    settings.PLANPIN_REPEAT_DAYS = 7
    again = api.submit(flow(charge("{{ctx.rows}}")), {"rows": customers(4)}, submitter="author")
    settings.PLANPIN_REPEAT_DAYS = 0
    approve(held)
    changes = held.holds.get(state="open").document["details"]["changes"]
    approve(held)
    return {
        "repeats": again.open_hold.repeats.spend,
        "rows": rows,
        "secret": secret,
        "indexed": "stripe" in held.connections.values_list("connection", flat=True),
        "found": [found, [effect.recipient for effect in api.find_writes(stored.result["id"])]],
        "paid": [stored.pk, stored.recipient],
        "changes": changes,
        "charged": sorted(made["customer"] for made in provider.charges),
        "receipts": ["".join(api.receipt_lines(Run.objects.get(pk=facts[name]))) for name in ("finished", "held")],
    }


if __name__ == "__main__":
    facts = json.load(sys.stdin)
    with time_machine.travel(datetime.fromisoformat(facts["at"])):
        print(json.dumps(main(facts)))
