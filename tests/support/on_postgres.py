"""Runs a command with PLANPIN_TEST_DATABASE_URL naming a throwaway PostgreSQL:

python -m tests.support.on_postgres pytest tests/engine
"""

import os
import subprocess
import sys

from tests.support.services import Postgres

if __name__ == "__main__":
    with Postgres() as server:
        done = subprocess.run(sys.argv[1:], env=os.environ | {"PLANPIN_TEST_DATABASE_URL": server.new_database()})
    sys.exit(done.returncode)
