import pytest

from console.operations import doctor
from engine.models import Connection, Runner
from engine.worker.nodes import landlock
from tests.support.people import smtp  # noqa: F401
from tests.support.services import Planpin, free_port


def test_mail_is_tried_and_nothing_is_sent(smtp):  # noqa: F811
    assert doctor.check_mail().level == "ok" and smtp.letters == []
    smtp.stop()
    finding = doctor.check_mail()
    assert finding.level == "fault" and "EMAIL_URL" in finding.mend


def test_the_address_must_be_answered_by_planpin(settings, provider):
    settings.PLANPIN_URL = provider.url
    assert "status 404" in doctor.check_address().text


def test_missing_or_readable_keys_are_faults(engine, settings, tmp_path):
    assert doctor.check_keys().level == "ok"
    secret = settings.PLANPIN_HOME / "keys/django-secret"
    secret.chmod(0o644)
    finding = doctor.check_keys()
    secret.chmod(0o600)
    assert finding.level == "fault" and "chmod" in finding.mend
    settings.PLANPIN_HOME = tmp_path
    finding = doctor.check_keys()
    assert finding.level == "fault" and "backup" in finding.mend


def test_a_connection_whose_variable_is_unset_is_named(engine, monkeypatch):
    Connection.objects.filter(name="crm").update(secret_env="CRM_TEST_KEY", encrypted_secret="")
    assert "crm" in doctor.check_secrets().text
    monkeypatch.setenv("CRM_TEST_KEY", "set")
    assert doctor.check_secrets().level == "ok"


def test_it_says_how_runners_are_confined_and_names_those_that_are_not(db, monkeypatch):
    Runner.objects.create(name="coder", command=["true"])
    assert doctor.check_runners().level == "ok" and "Landlock" in doctor.check_runners().text
    monkeypatch.setattr(landlock, "version", lambda: 0)
    assert doctor.check_runners().level == "fault" and "will not start: coder" in doctor.check_runners().text
    Runner.objects.update(trusted=True)
    assert doctor.check_runners().level == "note" and "unconfined: coder" in doctor.check_runners().text


@pytest.mark.processes
def test_it_passes_a_running_server(tmp_path):
    with Planpin(tmp_path) as planpin:
        planpin.serve()
        report = planpin.run("doctor").stdout
    assert "ok    Workers" in report and "note  Mail" in report


@pytest.mark.processes
def test_it_reports_every_fault_at_once_and_no_password(tmp_path):
    nowhere = f"planpin:hidden@127.0.0.1:{free_port()}"
    urls = {"DATABASE_URL": f"postgres://{nowhere}/x", "CELERY_BROKER_URL": f"redis://{nowhere}"}
    planpin = Planpin(tmp_path, EMAIL_URL=f"smtp://{nowhere}", **urls)
    done = planpin.run("doctor", status=1)
    assert "To mend: database, broker, mail, address." in done.stderr
    other = planpin.run("key", "show", status=1).stderr
    assert "planpin doctor" in other
    assert "hidden" not in done.stdout + done.stderr + other
