"""The admin panel: Django's admin, drawn in the console's frame. Importing a module registers its pages."""

from console.admin import (
    actions,
    connections,
    decisions,
    installation,
    people,
    policy,
    programs,
    records,
    teams,
    workflows,
)
from console.admin.panel import site

__all__ = [
    "actions",
    "connections",
    "decisions",
    "installation",
    "people",
    "policy",
    "programs",
    "records",
    "site",
    "teams",
    "workflows",
]
