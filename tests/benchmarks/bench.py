"""What the benchmarks share: a sink in a process of its own, and a path that has the plug-in."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.benchmarks import provider
from tests.support.services import ROOT


@contextmanager
def sink(delay_ms):
    command = [sys.executable, "-m", "tests.benchmarks.sink", str(delay_ms)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@contextmanager
def scratch():
    """A folder, and the PYTHONPATH that processes working in it need."""
    with tempfile.TemporaryDirectory(prefix="planpin-benchmark-") as folder:
        provider.install(Path(folder))
        yield Path(folder), os.pathsep.join([str(ROOT), folder])
