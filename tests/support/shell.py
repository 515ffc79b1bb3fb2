"""Runs `planpin` commands one after another in this process. Each line in is arguments, and each out their output."""

import io
import json
import sys
from contextlib import redirect_stdout

from django.db import connections

from console.cli import main

if __name__ == "__main__":
    for line in sys.stdin:
        sys.argv = ["planpin", *json.loads(line)]
        with redirect_stdout(io.StringIO()) as output:
            try:
                main()
            except SystemExit as ended:
                if ended.code:
                    raise
        connections.close_all()
        print(json.dumps(output.getvalue()), flush=True)
