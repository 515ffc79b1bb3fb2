"""Importing a module registers its tables. Code imports each model from its own module."""

from console.models import accounts, audit, schedules, workflows

__all__ = ["accounts", "audit", "schedules", "workflows"]
