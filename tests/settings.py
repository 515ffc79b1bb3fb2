"""The product's settings, on a data folder that lasts for one test process."""

import atexit
import os
import shutil
import tempfile

_home = tempfile.mkdtemp(prefix="planpin-test-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)
for _name in [name for name in os.environ if name.startswith("PLANPIN_") and not name.startswith("PLANPIN_TEST_")]:
    del os.environ[_name]
for _name in ("DATABASE_URL", "CELERY_BROKER_URL", "EMAIL_URL"):
    os.environ.pop(_name, None)
os.environ["PLANPIN_HOME"] = _home
if _database := os.environ.get("PLANPIN_TEST_DATABASE_URL"):
    os.environ["DATABASE_URL"] = _database

from console.config.settings import *  # noqa: E402, F403
from console.config.settings import DATABASES  # noqa: E402

# A file, not memory: workers reach it from threads of their own.
DATABASES["default"]["TEST"] = {"NAME": f"test_planpin_{os.getpid()}" if _database else f"{_home}/test.sqlite3"}
# No test cuts the power, so nothing need wait for the disk.
os.fsync = lambda descriptor: None
if _database:
    DATABASES["default"]["OPTIONS"]["options"] = "-c synchronous_commit=off"
else:
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
PLANPIN_REPEAT_DAYS = 0  # tests charge the same customers again and again
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or every new test client would first index all static files
