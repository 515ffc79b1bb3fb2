"""Real processes on loopback that last for a test: PostgreSQL, Redis and Planpin itself.

    with Postgres() as database, Redis() as broker:
        with Planpin(tmp_path, DATABASE_URL=database.url, CELERY_BROKER_URL=broker.url) as planpin:
            token = planpin.add_user("author", "author")
            planpin.serve("--no-worker")
            worker = planpin.worker()
            status, run = planpin.api("POST", "runs/", token, {"workflow": document})
            worker.kill()

A server whose program is not installed skips the test.
"""

import contextlib
import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg
import pytest
import urllib3

from console.config.backends import SQLITE_FILE
from tests.support.databases import ROOT, copy_migrated_sqlite

PLANPIN = [sys.executable, "-m", "console.cli"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, what="the condition", seconds=90):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def program(*names):
    """Debian keeps PostgreSQL's server programs off the PATH."""
    path = os.pathsep.join([os.environ.get("PATH", ""), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or pytest.skip(f"needs {names[0]} on the PATH")


class Process(contextlib.AbstractContextManager):
    """Leads its own process group, so that a signal reaches its children too. It can be started again."""

    def __init__(self, command, log, **options):
        self._command, self._log, self._options = [str(part) for part in command], Path(log), options
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.child = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self._options
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_until(self, condition, what):
        def met():
            assert self.child.poll() is None, f"it exited with {self.child.returncode} before {what}:\n{self.output}"
            return condition()

        return eventually(met, what)

    def send(self, number):
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, number)

    def stop(self, number=signal.SIGTERM):
        """Signals the process alone, as a service manager does. Returns its exit status."""
        self.child.send_signal(number)
        return self.child.wait(90)

    def kill(self):
        self.send(signal.SIGKILL)
        self.child.wait()

    def __exit__(self, *_):
        self.kill()


class Postgres(contextlib.AbstractContextManager):
    def __init__(self):
        initdb, server = program("initdb"), program("postgres")
        # Not pytest's tmp_path: under root the server runs as nobody, who may not enter it.
        self._folder = Path(tempfile.mkdtemp(prefix="planpin-postgres-"))
        self._databases, self.port = 0, free_port()
        self.url = self._url_of("postgres")
        options = {"cwd": self._folder}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
            options["user"] = "nobody"
        settings = ["--username=planpin", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *settings, "data"], check=True, capture_output=True, **options)
        listening = ["--listen_addresses=127.0.0.1", f"--port={self.port}", "--unix_socket_directories="]
        self.process = Process([server, "-D", "data", *listening], self._folder / "log", **options)
        self.process.wait_until(self._answers, "PostgreSQL answers")

    def _url_of(self, name):
        return f"postgresql://planpin@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True

    def new_database(self):
        """The URL of an empty database."""
        self._databases += 1
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE scratch{self._databases}")
        return self._url_of(f"scratch{self._databases}")

    def stop(self):
        """As in a crash: the next start replays the log."""
        self.process.stop(signal.SIGQUIT)

    def start(self):
        self.process.start()
        self.process.wait_until(self._answers, "PostgreSQL answers")

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)


class Redis(contextlib.AbstractContextManager):
    def __init__(self):
        server = program("redis-server", "valkey-server")
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="planpin-redis-")), free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = [server, "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", self._folder]
        self.process = Process(command, self._folder / "log")
        self.process.wait_until(self._answers, "Redis answers")

    def _answers(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self):
        """Whatever was queued is lost."""
        self.process.kill()

    def start(self):
        self.process.start()
        self.process.wait_until(self._answers, "Redis answers")

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)


class Planpin(contextlib.AbstractContextManager):
    """One installation in `folder`, reached only as its users reach it. Keywords are environment variables.

    To save seconds, `set_up` and `serve` find SQLite migrated already.
    """

    def __init__(self, folder, **variables):
        self.folder, self.home, self.port = Path(folder), Path(folder) / "home", free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.url = f"http://127.0.0.1:{self.port}"
        ours = ("PLANPIN_", "DJANGO_", "CELERY_", "DATABASE_URL", "EMAIL_URL")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {"PYTHONPATH": str(ROOT), "PLANPIN_HOME": str(self.home), "PLANPIN_URL": self.url}
        self.env |= {"PLANPIN_LEASE_SECONDS": "3", "PLANPIN_REPEAT_DAYS": "0", "PRACTICE_KEY": "sk_test_practice"}
        self.env |= variables
        self.processes, self._shell = [], None

    def _migrate_by_copying(self):
        if not (self.env.get("DATABASE_URL") or self.home.exists()):
            self.home.mkdir(mode=0o700)
            copy_migrated_sqlite(self.home / SQLITE_FILE)

    def run(self, *arguments, status=0, stdin="", **variables):
        """Runs a command to its end. `status=None` accepts any."""
        return self._finish([*PLANPIN, *map(str, arguments)], status, stdin, variables)

    def manage(self, *arguments):
        return self._finish([sys.executable, ROOT / "manage.py", *arguments], 0, "", {})

    def _finish(self, command, status, stdin, variables):
        done = subprocess.run(
            command, input=stdin, env=self.env | variables, cwd=self.folder, capture_output=True, text=True, timeout=300
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"exit status {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def set_up(self, *arguments):
        """Runs a command that is not under test, and returns its output. All share one process, which starts once."""
        self._migrate_by_copying()
        if self._shell is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [sys.executable, "-m", "tests.support.shell"]
            self._shell = subprocess.Popen(command, env=self.env, cwd=self.folder, **pipes)
        print(json.dumps(arguments, default=str), file=self._shell.stdin, flush=True)
        answer = self._shell.stdout.readline()
        assert answer, f"planpin {arguments} failed"
        return json.loads(answer)

    def add_user(self, name, *roles):
        """Returns an API token."""
        flags = [f"--role={role}" for role in roles]
        return self.set_up("user", "add", name, f"--email={name}@example.com", *flags, "--token").strip()

    def add_connection(self, name, provider, base_url, *flags):
        details = [f"--provider={provider}", f"--base-url={base_url}", "--secret-env=PRACTICE_KEY", "--rate=0"]
        self.set_up("connection", "add", name, *details, *flags)

    def spawn(self, *arguments, **variables):
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Process([*PLANPIN, *arguments], log, env=self.env | variables, cwd=self.folder))
        return self.processes[-1]

    def serve(self, *flags, **variables):
        self._migrate_by_copying()
        server = self.spawn("serve", "--port", self.port, *flags, **variables)
        server.wait_until(self.healthy, "/healthz answers")
        return server

    def worker(self, **variables):
        worker = self.spawn("worker", **variables)
        worker.wait_until(lambda: "The worker has started" in worker.output, "the worker starts")
        return worker

    def request(self, method, path, **options):
        return urllib3.request(method, self.url + path, retries=False, timeout=120, **options)

    def healthy(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return self.request("GET", "/healthz").status == 200

    def api(self, method, path, token, body=None):
        """The status and the JSON of a call under /api/v1/."""
        response = self.request(method, f"/api/v1/{path}", json=body, headers={"Authorization": f"Bearer {token}"})
        return response.status, response.json()

    def approve(self, run_id, token, **terms):
        """Waits for the run's open request, and approves it."""
        request_id = eventually(lambda: self.api("GET", f"runs/{run_id}/", token)[1]["open_request"], "a request")
        digest = self.api("GET", f"approvals/{request_id}/", token)[1]["digest"]
        body = {"decision": "approve", "digest": digest, **terms}
        status, answer = self.api("POST", f"approvals/{request_id}/decisions/", token, body)
        assert status == 201, answer

    def settled(self, run_id, token):
        """The run, once it is no longer running."""

        def read():
            run = self.api("GET", f"runs/{run_id}/", token)[1]
            return run.get("state", "running") != "running" and run

        return eventually(read, "the run to stop")

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        if self._shell:
            self._shell.kill()
            self._shell.communicate()
