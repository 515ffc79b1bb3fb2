"""The demo's outside world. It starts before Django, whose settings name its folder and its mailbox."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from console.demo.mailbox import Mailbox
from console.demo.provider import PracticeProvider

REAL_SETTINGS = ("PLANPIN_", "DATABASE_URL", "CELERY_", "EMAIL_URL", "OPENAI_", "STRIPE_")


@dataclass(frozen=True)
class World:
    folder: Path
    provider: PracticeProvider
    mailbox: Mailbox

    current: ClassVar["World | None"] = None


@contextmanager
def practice_world(url: str) -> Iterator[World]:
    """Start the practice servers and replace every real setting. Their books are in memory, so nothing is kept."""
    for name in list(os.environ):
        if (name.startswith(REAL_SETTINGS) and name != "PLANPIN_TRACEBACK") or name.lower().endswith("_proxy"):
            del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="planpin-demo-", ignore_cleanup_errors=True) as folder:
        World.current = world = World(Path(folder), PracticeProvider().start(), Mailbox())
        os.environ.update(
            PLANPIN_HOME=str(world.folder / "home"),
            PLANPIN_URL=url,
            PLANPIN_LOG_FORMAT="text",
            PLANPIN_LOG_LEVEL="warning",
            EMAIL_URL=world.mailbox.url,
        )
        try:
            yield world
        finally:
            world.provider.stop()
