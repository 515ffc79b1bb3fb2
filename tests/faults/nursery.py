"""Starts `planpin worker` processes by forking, so that a thousand of them do not each spend seconds on imports.

It prints a process id for each line that it reads.
"""

import importlib
import os
import signal
import sys

import django

PRELOADED = [
    "console.cli",
    "console.process.consumer",
    "console.process.worker",
    "celery.apps.worker",
    "engine.actions.stripe.sdk",
]

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "console.config.settings"
    django.setup()
    for module in PRELOADED:
        importlib.import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for _ in sys.stdin:
        if child := os.fork():
            print(child, flush=True)
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(2, 1)
        sys.argv = ["planpin", "worker"]
        importlib.import_module("console.cli").main()
        sys.exit()
