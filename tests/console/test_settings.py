import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db.utils import ConnectionHandler
from django.urls import reverse

from console.config import backends, environment, logs
from engine.core.errors import Invalid
from tests.support.services import Planpin


@pytest.mark.processes
def test_check_deploy_is_clean_behind_https(tmp_path):
    installation = Planpin(tmp_path, PLANPIN_URL="https://planpin.example.com")
    assert "no issues (0 silenced)" in installation.manage("check", "--deploy", "--fail-level=WARNING").stdout


@pytest.mark.processes
def test_manage_py_migrate_also_makes_the_keys_and_only_their_owner_may_read_them(tmp_path):
    installation = Planpin(tmp_path)
    installation.manage("migrate")
    private = [*(installation.home / "keys").iterdir(), installation.home / backends.SQLITE_FILE]
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600] * 4


def test_processes_that_start_together_share_one_secret_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        [key] = set(pool.map(environment.secret_key, [tmp_path / "home"] * 8))
    assert len(key) >= 50
    assert os.listdir(tmp_path / "home/keys") == ["django-secret"]


@pytest.mark.django_db
def test_a_commit_is_durable(tmp_path):
    """With the product's own settings: those of the tests do not wait for the disk."""
    real = ConnectionHandler({"default": backends.database(os.environ.get("DATABASE_URL", ""), tmp_path)})["default"]
    durable = {"PRAGMA journal_mode": "wal", "PRAGMA synchronous": 2}
    for question, answer in (durable if real.vendor == "sqlite" else {"SHOW synchronous_commit": "on"}).items():
        with closing(real), real.cursor() as cursor:
            cursor.execute(question)
            assert cursor.fetchone() == (answer,)


@pytest.mark.parametrize("url", ["planpin.example.com", "ftp://a", "https://a/console", "https://a:port", "https://"])
def test_a_public_address_that_links_could_not_use_is_refused(monkeypatch, url):
    monkeypatch.setenv("PLANPIN_URL", url)
    with pytest.raises(Invalid, match="PLANPIN_URL"):
        environment.public_url()


@pytest.mark.parametrize("seconds", ["soon", "0", "-1", "nan", "inf"])
def test_a_lease_is_a_positive_number(monkeypatch, seconds):
    monkeypatch.setenv("PLANPIN_LEASE_SECONDS", seconds)
    with pytest.raises(Invalid, match="PLANPIN_LEASE_SECONDS"):
        environment.lease_seconds()


@pytest.mark.parametrize("url", ["mysql://u:hidden@db/x", "postgres://u:hidden@db", "postgres://u:hidden@db:x/y"])
def test_a_wrong_url_is_refused_without_its_password(url, tmp_path):
    for read in (lambda: backends.database(url, tmp_path), lambda: backends.mail(url)):
        with pytest.raises(Invalid) as refusal:
            read()
        assert "hidden" not in str(refusal.value)


def test_urls_keep_their_options_and_escaped_passwords(tmp_path):
    database = backends.database("postgres://u:p%40ss@db:6000/x?sslmode=require", tmp_path)
    assert (database["PASSWORD"], database["PORT"], database["OPTIONS"]["sslmode"]) == ("p@ss", 6000, "require")
    mail = backends.mail("smtp+tls://a%40b:p%2Fss@mail")
    assert (mail["EMAIL_HOST_USER"], mail["EMAIL_HOST_PASSWORD"]) == ("a@b", "p/ss")
    assert (mail["EMAIL_PORT"], mail["EMAIL_USE_TLS"]) == (587, True)


def test_a_log_line_is_one_json_object_with_its_run():
    record = logging.makeLogRecord({"name": "engine", "levelname": "INFO", "msg": "two\nlines", "run": "r1"})
    line = logs.JsonLines().format(record)
    assert "\n" not in line
    assert {"run": "r1", "message": "two\nlines", "level": "info"}.items() <= json.loads(line).items()


def test_no_log_line_holds_a_personal_link_or_a_password():
    paths = [reverse("link", args=["hidden"]), reverse("setup", args=["hidden"]), "redis://:hidden@broker/0"]
    paths.append(reverse("account_reset_password_from_key", args=["1", "hidden"]))
    record = logging.makeLogRecord({"name": "django.request", "msg": "Failed: %s", "args": (" ".join(paths),)})
    for formatter in (logs.JsonLines(), logs.PlainLines()):
        assert "Failed" in formatter.format(record) and "hidden" not in formatter.format(record)


@pytest.mark.parametrize(
    ("name", "value", "read"),
    [
        ("CELERY_BROKER_URL", "broker:6379", environment.broker_url),
        ("PLANPIN_TRUSTED_PROXY", "10.0.0.0/8", environment.trusted_proxy),
        ("PLANPIN_TRUSTED_PROXY", "localhost", environment.trusted_proxy),
        ("PLANPIN_MAIL_FROM", "Planpin", environment.mail_sender),
        ("PLANPIN_HOME", __file__, environment.home),
    ],
    ids=["broker with no scheme", "proxy range", "proxy name", "sender with no address", "home is a file"],
)
def test_a_variable_that_could_not_work_is_refused_by_name(monkeypatch, name, value, read):
    monkeypatch.setenv(name, value)
    with pytest.raises(Invalid, match=name):
        read()
