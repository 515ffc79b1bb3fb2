"""Load the providers that installed packages offer."""

import logging
from functools import cache
from importlib.metadata import entry_points

from engine.actions.protocol import Provider

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "planpin.providers"


@cache
def installed_providers() -> tuple[Provider, ...]:
    """Load the providers, Planpin's own first, so that a plug-in cannot take the place of one of their actions."""
    found = []
    points = entry_points(group=ENTRY_POINT_GROUP)
    for point in sorted(points, key=lambda point: (not point.module.startswith("engine."), point.name)):
        try:
            provider = point.load()
            if not isinstance(provider, Provider):
                raise TypeError(f"{point.value} is not an instance of Provider")
            if strays := [action.id for action in provider.actions if action.provider != provider.name]:
                raise TypeError(f"{', '.join(strays)} must name {provider.name} as provider")
        except Exception as error:
            logger.warning("The provider %s was left out: %s", point.name, error)
        else:
            found.append(provider)
    return tuple(found)
