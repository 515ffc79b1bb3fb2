"""Schedules, which start saved workflows at set times."""
