import os
import sys

import pytest

from console.models.accounts import ApiToken, User, digest_of
from console.models.audit import AuditEntry
from engine import api
from engine.actions.credentials import unpack
from engine.models import Connection, Runner

pytestmark = pytest.mark.django_db(transaction=True)

ADD = ["user", "add", "author", "--email", "author@example.com", "--role", "author"]


def test_user_add_prints_the_token_alone_and_the_password_link_apart(planpin, settings):
    done = planpin(*ADD, "--role", "approver", "--token")
    assert ApiToken.objects.get().token_hash == digest_of(done.out.removesuffix("\n"))
    assert User.objects.get().roles == {"author", "approver"}
    assert settings.PLANPIN_URL in done.err
    assert planpin("user", "list").out == "author\tauthor@example.com\tapprover,author\n"


def test_a_taken_name_is_refused_and_a_wrong_call_stores_nothing(planpin):
    assert "boss" in planpin(*ADD, "--role", "boss", status=2).err
    assert "email" in planpin("user", "add", "author", "--email", "nowhere", "--role", "author", status=2).err
    assert not User.objects.exists()
    planpin(*ADD)
    assert "already" in planpin(*ADD, status=1).err


def test_getting_into_an_account_from_the_command_line_is_audited(planpin, client):
    planpin(*ADD)
    assert client.get(planpin("user", "link", "author").out.strip()).status_code == 302
    planpin("user", "email", "author", "moved@example.com")
    planpin("user", "reset-factors", "Author")
    assert User.objects.get().email == "moved@example.com"
    assert {"password_link.printed", "user.changed", "second_factor.reset"} <= {
        e.kind for e in AuditEntry.objects.all()
    }
    assert "nobody" in planpin("user", "link", "nobody", status=1).err


def test_a_secret_from_standard_input_is_stored_encrypted_and_never_shown(planpin, provider):
    add = ["connection", "add", "pay", "--provider", "stripe", "--base-url", provider.url, "--secret-stdin"]
    assert "empty" in planpin(*add, status=2).err
    said = planpin(*add, "--rate", 0, "--concurrency", 3, stdin="sk_test_hidden\n").out
    said += planpin("connection", "list").out + planpin("connection", "test", "pay").out
    connection = Connection.objects.get()
    assert (api.endpoint(connection).secret, connection.rate, connection.concurrency) == ("sk_test_hidden", 0, 3)
    assert "hidden" not in said + connection.encrypted_secret


def test_a_client_certificate_and_a_proxys_password_join_the_secret(planpin, certificate, tmp_path):
    (tmp_path / "word").write_text("proxy-word\n")
    add = ["connection", "add", "bank", "--provider=http", "--base-url=https://bank.example"]
    add += ['--options={"proxy": "http://user@proxy.example"}', "--proxy-password-file", tmp_path / "word"]
    assert "PEM" in planpin(*add, "--client-certificate", tmp_path / "word", status=2).err
    assert "variable holds" in planpin(*add, "--secret-env=BANK_KEY", status=2).err
    planpin(*add, "--client-certificate", certificate[1], "--secret-stdin", stdin="the-key")
    stored = unpack(api.endpoint(Connection.objects.get()).secret)
    assert (stored.secret, stored.proxy_password) == ("the-key", "proxy-word") and "KEY" in stored.client_certificate


@pytest.mark.parametrize("flags", [["--provider=strip"], ["--rate=-1"], ["--options=[]"], ["--base-url=nowhere"]])
def test_a_wrong_connection_is_not_stored(planpin, provider, flags):
    planpin("connection", "add", "crm", "--provider=http", f"--base-url={provider.url}", *flags, status=2)
    assert not Connection.objects.exists()


def test_a_runner_keeps_its_own_flags(planpin):
    planpin("runner", "add", "coder", "--env", "LANG", "--", sys.executable, "-u", "--help")
    runner = Runner.objects.get()
    assert (runner.command, runner.environment) == ([sys.executable, "-u", "--help"], ["LANG"])
    assert runner.action_class == "irreversible"
    planpin("runner", "add", "coder", "--", sys.executable, status=1)
    assert "no-such-program" in planpin("runner", "add", "other", "--", "no-such-program", status=2).err
    planpin("runner", "add", "other", "--class", "mild", "--", sys.executable, status=2)


@pytest.mark.parametrize("variable", ["STRIPE_KEY", "DATABASE_URL", "PLANPIN_METRICS_TOKEN", "PGPASSWORD"])
def test_a_runner_is_refused_a_variable_that_it_would_not_be_given(planpin, variable):
    Connection.objects.create(name="stripe", provider="stripe", base_url="https://example.com", secret_env="STRIPE_KEY")
    assert variable in planpin("runner", "add", "coder", "--env", variable, "--", sys.executable, status=2).err
    assert not Runner.objects.exists()


def test_trust_in_a_runner_is_given_and_revoked_on_the_record(planpin):
    planpin("runner", "add", "coder", "--", sys.executable)
    planpin("runner", "trust", "coder")
    assert planpin("runner", "list").out.endswith("\ttrusted\n")
    planpin("runner", "trust", "coder", "--revoke")
    assert AuditEntry.objects.first().data == {"trusted": {"from": True, "to": False}}


def test_key_show_keeps_the_old_key_after_a_rotation(planpin):
    before = planpin("key", "show").out
    planpin("key", "rotate")
    after = planpin("key", "show").out
    assert after.startswith(before) and after.count("BEGIN PUBLIC KEY") == 2 and "PRIVATE" not in after


def test_root_makes_no_key_that_the_servers_user_could_not_read(planpin, settings, monkeypatch):
    before = planpin("key", "show").out
    key = next(settings.PLANPIN_HOME.glob("keys/signing-*"))
    owner = key.stat().st_uid
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    os.chown(key, owner or 65534, -1)
    try:
        assert "the user who owns" in planpin("key", "rotate", status=1).err
    finally:
        os.chown(key, owner, -1)
    assert planpin("key", "show").out == before
