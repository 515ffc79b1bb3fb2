"""Back up and restore. A backup is one archive: the database and the rest of the data folder, keys included."""

import gzip
import json
import os
import shutil
import tarfile
import tempfile
import zlib
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from console.config.backends import SQLITE_FILE
from console.operations.dumps import Dumps
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid, PlanpinError

FORMAT = 1
MANIFEST, DATABASE, FILES = "manifest.json", "database", "files"
SCRATCH = ".scratch-"
# A process that merely started in the new folder has made one of these. It only signs sessions.
REPLACEABLE = Path("keys/django-secret")
DAMAGED_ARCHIVE = (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError)
WRONG_MANIFEST = (FileNotFoundError, KeyError, TypeError, ValueError)


def back_up(home: Path, database: Dumps, target: Path) -> None:
    if target.exists():
        raise Conflict(f"{target} exists. Choose another name: a backup overwrites nothing.")
    if not target.parent.is_dir():
        raise Invalid(f"There is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise PlanpinError(f"This user may not write in {target.parent.resolve()}. Choose another place.")
    if target.resolve().is_relative_to(home):
        raise Invalid(f"{target} is inside the data folder, and would be lost with it. Choose another place.")
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=target.parent) as name:
        scratch = Path(name)
        made_at = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = {"format": FORMAT, "planpin": version("planpin"), "database": database.name, "made_at": made_at}
        (scratch / MANIFEST).write_text(json.dumps(manifest))
        # The database goes first. Keys are only ever added, so the later copy holds every key that it names.
        database.dump(scratch / DATABASE)
        draft = scratch / "archive"
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3, dereference=True) as archive:
                archive.add(scratch / MANIFEST, MANIFEST)
                archive.add(scratch / DATABASE, DATABASE)
                for path in _files_in(home):
                    archive.add(home / path, f"{FILES}/{path.as_posix()}")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(target)


def _files_in(folder: Path) -> list[Path]:
    """List a folder's files but the database's own. A keys folder that is a link to a mounted secret is followed."""
    apart = (f"{Path(SQLITE_FILE).stem}.", SCRATCH)
    tops = [path for path in folder.iterdir() if not path.name.startswith(apart)]
    return sorted(path.relative_to(folder) for top in tops for path in (top, *top.rglob("*")) if path.is_file())


def restore(home: Path, database: Dumps, source: Path) -> Json:
    """Restore a backup and return its manifest. Change nothing unless all can be read and nothing is in its way."""
    database.require_empty()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=home) as name:
        scratch = Path(name)
        manifest = _unpack(source, scratch)
        if manifest["database"] != database.name:
            raise Invalid(f"{source} holds a {manifest['database']} database. DATABASE_URL asks for {database.name}.")
        moves = {scratch / FILES / path: home / path for path in _files_in(scratch / FILES)}
        for new, old in moves.items():
            if old.exists() and old != home / REPLACEABLE and old.read_bytes() != new.read_bytes():
                raise Conflict(f"{old} differs from the backup's. Set PLANPIN_HOME to a new folder.")
        for new, old in moves.items():
            old.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.move(new, old)
        database.load(scratch / DATABASE)
    return manifest


def _unpack(source: Path, folder: Path) -> Json:
    try:
        with gzip.open(source) as stream:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                for member in archive:
                    _extract(archive, member, folder)
            stream.read()  # gzip's checksum is at the very end
        manifest: Json = json.loads((folder / MANIFEST).read_bytes())
        whole = "database" in manifest and (folder / DATABASE).is_file() and (folder / FILES / "keys").is_dir()
        if manifest["format"] != FORMAT:
            raise Invalid(f"{source} was made by Planpin {manifest['planpin']}. Restore it with that version or later.")
    except (*DAMAGED_ARCHIVE, *WRONG_MANIFEST):
        whole = False
    if not whole:
        raise Invalid(f"{source} is not a whole Planpin backup. Nothing was restored.")
    return manifest


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    path = folder.joinpath(*PurePosixPath(member.name).parts).resolve()
    content = archive.extractfile(member) if member.isfile() else None
    if content is None or not path.is_relative_to(folder):
        raise tarfile.TarError
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())
