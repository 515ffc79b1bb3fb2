"""The console's tables. Importing a module registers them, and code imports each model from its own module."""

from console.models import accounts, approvals, audit, outbox, schedules, slack, statements, teams, workflows

__all__ = ["accounts", "approvals", "audit", "outbox", "schedules", "slack", "statements", "teams", "workflows"]
