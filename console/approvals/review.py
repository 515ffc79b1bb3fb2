"""What a plan would meet on this server: who must approve it, and the budgets that it draws on."""

from console.approvals.eligibility import Panel
from console.models.accounts import User
from console.teams.access import teams_owning
from console.workflows.saved import latest_document
from engine import api
from engine.core.data import Json
from engine.models import Run
from engine.planning.plan import Plan


def review_of(document: Json, plan: Plan, submitter: User, name: str) -> Json:
    """Work out a plan's approvers and budgets, storing nothing. `name` is the workflow's saved name, if any."""
    run = Run(submitter=submitter.username, workflow_name=name or plan.title, saved=bool(name))
    _, run.counts_as = api.parse_for_budgets(document, latest_document)
    budgets = [
        {
            "name": share.budget.name,
            "per": share.budget.per or None,
            "period": share.budget.period,
            "currency": share.budget.currency or None,
            "limit": share.budget.limit,
            "left": max(share.budget.limit - share.used, 0),
            "wanted": 0 if share.unmeasured else share.wanted,
            "problem": api.explain_share(share) if share.unmeasured else None,
        }
        for share in api.plan_shares(run, plan)
    ]
    return {"approval": _approval(plan, run) if plan.decision == "require_human" else None, "budgets": budgets}


def _approval(plan: Plan, run: Run) -> Json:
    verdict = api.verdict_here(run, plan)
    panel = Panel.of(verdict.to_json(), [run.submitter], teams_owning(plan.connections))
    return {
        "quorum": panel.quorum,
        "groups": list(panel.groups),
        "teams": sorted(team.name for team in panel.teams if team),
        "proof": panel.proof,
        "deciders": list(panel.deciders().values_list("username", flat=True)),
        "warning": panel.shortfall(),
    }
