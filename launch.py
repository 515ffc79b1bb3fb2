#!/usr/bin/env python3
"""Run Planpin from this checkout. It needs only Python 3.11 or later, and installs into .venv beside this file.

python3 launch.py demo       start the demo; any other planpin command works the same way
python3 launch.py test       run all but the slow tests; further arguments go to pytest, such as -m fast or -m slow
python3 launch.py install    install everything, development tools too, and stop
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
RUNTIME_LOCK = ROOT / "deploy" / "requirements.txt"
DEVELOPMENT_LOCK = ROOT / "tests" / "requirements.txt"


def succeeds(*command: object) -> bool:
    try:
        return subprocess.run([str(part) for part in command], capture_output=True).returncode == 0
    except OSError:
        return False


def make_environment() -> None:
    if succeeds(PYTHON, "-m", "pip", "--version") or succeeds(PYTHON, "-m", "ensurepip"):
        return
    if not succeeds(sys.executable, "-m", "venv", VENV):
        sys.exit(f"Python could not make {VENV}. On Debian or Ubuntu, install the package python3-venv first.")


def pip_install(*arguments: object) -> None:
    options = ["--quiet", "--disable-pip-version-check", "--no-deps"]
    if not sys.dont_write_bytecode:  # Python will then compile what it uses, which is far less than all of it
        options.append("--no-compile")
    if subprocess.run([str(part) for part in (PYTHON, "-m", "pip", "install", *options, *arguments)]).returncode:
        sys.exit("The installation failed for the reason above. Running the same command again continues it.")


def stamp_of(lock: Path) -> Path:
    """The file that says this lock was installed, for a checkout in this place."""
    digest = hashlib.sha256(lock.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    return VENV / f"installed-{digest[:16]}"


def install(lock: Path) -> None:
    """The development lock holds the runtime one, so it serves for both."""
    if PYTHON.exists() and (stamp_of(lock).exists() or stamp_of(DEVELOPMENT_LOCK).exists()):
        return
    print(f"Installing into {VENV}. This happens once, and takes a minute or so.", file=sys.stderr)
    make_environment()
    for stamp in VENV.glob("installed-*"):
        stamp.unlink()
    pip_install("--require-hashes", "--requirement", lock)
    pip_install("--editable", ROOT)
    stamp_of(lock).touch()


def become(module: str, arguments: "list[str]") -> None:
    """Signals and the exit status then belong to the program itself."""
    command = [str(PYTHON), "-m", module, *arguments]
    if os.name == "nt":
        sys.exit(subprocess.run(command).returncode)
    os.execv(PYTHON, command)


def main(arguments: "list[str]") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Planpin needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if arguments in ([], ["--help"], ["-h"]):
        print(__doc__)
    elif arguments == ["install"]:
        install(DEVELOPMENT_LOCK)
    elif arguments[0] == "test":
        install(DEVELOPMENT_LOCK)
        os.chdir(ROOT)
        names_files = any(Path(argument.partition("::")[0]).is_file() for argument in arguments[1:])
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts would compile everything
        become("pytest", arguments[1:] if names_files else ["--numprocesses=auto", "-m", "not slow", *arguments[1:]])
    else:
        install(RUNTIME_LOCK)
        become("console.cli", arguments)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
