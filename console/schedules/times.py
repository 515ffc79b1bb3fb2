"""When a cron line comes due. Times are compared in UTC, where no hour happens twice."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from django.contrib.humanize.templatetags.humanize import ordinal

_FIELDS = "minute, hour, day of the month, month and day of the week"


@cache
def zone_names() -> list[str]:
    return sorted(available_timezones() - {"localtime", "Factory"})


def check_cron(cron: str) -> None:
    """Check a cron line. Raise ValueError with the cause."""
    # cronsim also takes six fields, but then fires twice in the hour that a clock change repeats.
    if len(cron.split()) != 5:
        raise ValueError(f"A cron line has five fields: {_FIELDS}.")
    try:
        never = next(times_after(cron, "UTC", datetime.now(UTC)), None) is None
    except (CronSimError, ValueError) as error:
        raise ValueError(f"{error}. The fields are {_FIELDS}.") from None
    if never:
        raise ValueError("No date fits this line.")


def times_after(cron: str, zone: str, moment: datetime) -> Iterator[datetime]:
    """Yield due times in strict order, though cronsim can repeat a time or look back when the clocks change."""
    for local in CronSim(cron, moment.astimezone(ZoneInfo(zone))):
        if (due := local.astimezone(UTC)) > moment:
            yield (moment := due)


def in_words(cron: str) -> str:
    """Explain a cron line. cronsim ends some numbers with the wrong letters, as in "31th"."""
    words = CronSim(cron, datetime.now(UTC)).explain()
    return re.sub(r"\b(\d+)(?:st|nd|rd|th)\b", lambda day: str(ordinal(day[1])), words)
