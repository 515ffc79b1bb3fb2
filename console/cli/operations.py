"""`planpin doctor`, `backup`, `restore` and `erase`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from console.cli.failures import harmless
from console.config import environment, startup
from engine.core.errors import Invalid, PlanpinError

Archive = Annotated[Path, typer.Argument(metavar="FILE", help="The archive, such as planpin.tar.gz.")]


def doctor() -> None:
    """Check the installation, and say what to mend."""
    startup.start_django()
    from console.config.logs import redact
    from console.operations.doctor import examine

    faulty = []
    for subject, finding in examine():
        print(harmless(redact(f"{finding.level:<6}{subject:<10}{finding.text}")), flush=True)
        if finding.mend:
            print(f"{'':<16}{finding.mend}")
        if finding.level == "fault":
            faulty.append(subject.lower())
    if faulty:
        raise PlanpinError(f"To mend: {', '.join(faulty)}.")


def backup(file: Archive) -> None:
    """Save the database and the keys in one file."""
    startup.start_django()
    from django.conf import settings
    from django.db import connection

    from console.operations.backups import back_up
    from console.operations.dumps import dumps_for

    # It does not migrate: the backup that matters most is the one taken just before an upgrade.
    if startup.sqlite_file_is_missing() or "engine_signingkey" not in connection.introspection.table_names():
        raise PlanpinError("There is no installation here to back up. Check PLANPIN_HOME and DATABASE_URL.")
    if not startup.migrations_pending():
        from engine import api

        api.prepare_keys()  # a backup made where the keys are missing could never be restored
    back_up(settings.PLANPIN_HOME, dumps_for(connection.settings_dict), file)
    _hide_from_runners(file)
    print(f"Saved {file}. It holds the keys, so guard it as you would the secrets themselves.")


def _hide_from_runners(archive: Path) -> None:
    from django.conf import settings

    with settings.PLANPIN_BACKUP_LIST.open("a") as places:
        print(archive.resolve(), file=places)


def restore(file: Archive) -> None:
    """Fill an empty installation from a backup."""
    from console.config import backends
    from console.operations import backups
    from console.operations.dumps import dumps_for

    if not file.is_file():
        raise Invalid(f"There is no file {file}.")
    home = environment.home()
    manifest = backups.restore(home, dumps_for(backends.database(environment.variable("DATABASE_URL"), home)), file)

    startup.start_django()
    from console.audit import trail
    from console.operations.switch import set_writes_stopped

    _hide_from_runners(file)
    startup.open_database()
    # They are stopped already. This tells the audit trail and the status page why.
    set_writes_stopped(True, by=trail.COMMAND_LINE, reason=f"Restored from a backup made at {manifest['made_at']}.")
    print(
        f"Restored the backup made at {manifest['made_at']}.\n"
        "All writes are stopped, because it cannot know what was sent after that. Compare its unfinished runs\n"
        "with your providers' records, then let writes go on from the status page."
    )


def erase(
    older_than: Annotated[int, typer.Option(min=0, max=36_500, metavar="DAYS", help="Days since a run ended.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the runs, and erase nothing.")] = False,
) -> None:
    """Erase the data of old runs. Their receipts still verify."""
    startup.open_database()
    from django.db import connection
    from django.utils import timezone

    from console.audit import trail
    from engine import api

    runs = list(api.erasable(timezone.now() - timedelta(days=older_than)).values_list("id", flat=True))
    if dry_run:
        print(f"Runs whose data would be erased: {len(runs):,}")
        return
    trail.record(trail.COMMAND_LINE, "runs.erased", f"older than {older_than} days", count=len(runs))
    for run_id in runs:
        api.erase(run_id, by=trail.COMMAND_LINE)
    if connection.vendor == "sqlite":  # until a checkpoint, its files hold the pages as they were
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA busy_timeout = 2000")  # workers wait for as long as this waits for a reader
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    print(f"Runs whose data was erased: {len(runs):,}")
