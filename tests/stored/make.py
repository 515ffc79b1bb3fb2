"""Stores what this version writes, for every later one to open: python -m tests.stored.make NAME

Run it when a release changes a stored format. Never change a folder that is already here.
Its keys were made for it alone, and guard nothing.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from console.config.backends import SQLITE_FILE
from console.config.startup import open_database
from console.demo.provider import PracticeProvider
from tests.support.flows import FETCH, charge, customers, flow


def approve(run, **terms):
    from console.approvals.decide import decide
    from console.models.accounts import User
    from console.models.approvals import ApprovalRequest
    from engine import api

    request = ApprovalRequest.objects.get(hold__run=run, hold__state="open")
    signer = {"by": User.objects.get(username="approver"), "via": "api", "proof": "sign_in"}
    decide(request.pk, decision="approve", digest=request.digest, terms=api.Terms.from_json(terms), **signer)
    api.work_until_idle()


def fill(provider):
    from django.apps import apps
    from django.conf import settings
    from django.utils import timezone

    from console.accounts.people import add_user
    from console.operations.connections import add_connection
    from console.runs import commands
    from console.workflows.saved import save_workflow
    from engine import api

    author, _ = (add_user(role, f"{role}@example.com", [role]) for role in ("author", "approver"))
    for name, kind in [("stripe", "stripe"), ("crm", "http")]:
        add_connection(name, kind, provider.url, by="admin", secret="sk_test_stored", rate=0)
    save_workflow("billing", json.dumps(flow(FETCH, charge(bound=1))), by="author")
    provider.rows = customers(4)
    settings.PLANPIN_REPEAT_DAYS = 0  # both runs charge the same list
    finished, held = (commands.start(author, "billing", {}) for _ in range(2))
    approve(finished)
    approve(finished, exclude=[1])
    api.rotate_key()
    approve(held)
    approve(held, limit={"count": 1}, rest="ask")
    rows = {model._meta.label: model._base_manager.count() for model in apps.get_models()}
    kept = {label: count for label, count in rows.items() if count and label.startswith(("engine.", "console."))}
    return {"at": timezone.now().isoformat(), "finished": str(finished.id), "held": str(held.id), "rows": kept}


if __name__ == "__main__":
    target = Path(__file__).parent / sys.argv[1]
    with tempfile.TemporaryDirectory() as home:
        os.environ["PLANPIN_HOME"] = home
        os.environ.pop("DATABASE_URL", None)
        open_database()
        from engine import api
        from engine.models import Run

        facts = fill(PracticeProvider().start())
        shutil.copytree(Path(home, "keys"), target / "keys")
        (target / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")
        (target / "receipt.jsonl").write_text("".join(api.receipt_lines(Run.objects.get(pk=facts["finished"]))))
        with closing(sqlite3.connect(Path(home, SQLITE_FILE))) as database:
            (target / "database.sql").write_text("\n".join(database.iterdump()) + "\n")
