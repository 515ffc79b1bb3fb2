from pathlib import Path

import pytest

from console.models.audit import AuditEntry
from console.models.outbox import Channel
from console.operations.connections import add_connection
from engine import api
from engine.actions.credentials import Credentials, unpack
from engine.core.errors import Conflict, Invalid
from engine.models import Connection
from tests.support import mcp_server
from tests.support.accounts import kept_in
from tests.support.people import person

SECRET = "sk_test_very_secret"


@pytest.fixture
def stripe(panel, provider):
    panel.save(Connection, name="stripe", provider="stripe", base_url=provider.url + "/", secret=SECRET)
    return Connection.objects.get()


def secret_now():
    return api.endpoint(Connection.objects.get()).secret


def test_a_form_with_a_mistake_keeps_its_secret_for_that_browser_alone(panel, provider):
    typed = {"name": "stripe", "provider": "stripe", "base_url": provider.url}
    kept = kept_in(panel.post(Connection, **typed, secret=SECRET, concurrency=0))
    kept = kept_in(panel.post(Connection, **typed, **kept, concurrency=-1))
    assert "Enter it again" in type(panel)(person("other", "admin")).refusal(Connection, **typed, **kept)["secret"]
    panel.save(Connection, **typed, **kept)
    assert secret_now() == SECRET
    panel.save(Connection.objects.get(), secret="sk_test_typed_over", **kept)
    assert secret_now() == "sk_test_typed_over"


def test_a_channel_with_a_mistake_keeps_its_address_and_secret(panel):
    refused = panel.post(Channel, kind="webhook", url="https://example.com/hook", secret=SECRET)
    assert "example.com/hook" not in refused.text
    panel.save(Channel, name="audit", kind="webhook", **kept_in(refused))
    assert api.decrypt_secret(Channel.objects.get().encrypted_secret) == SECRET


def test_a_secret_is_encrypted_and_shown_nowhere(panel, stripe):
    assert secret_now() == SECRET
    refused = panel.post(stripe, secret=SECRET, concurrency=0)
    seen = panel.open(Connection).text + panel.open(stripe).text + refused.text + str(panel.trail())
    assert SECRET not in seen + str(Connection.objects.values().get())
    assert stripe.encrypted_secret not in seen


def test_a_new_connection_takes_its_providers_rate(stripe, provider):
    assert stripe.rate == api.catalog().provider("stripe").default_rate > 0
    assert stripe.base_url == provider.url


def test_saving_with_no_secret_keeps_it(panel, stripe):
    panel.save(stripe, rate=0)
    assert secret_now() == SECRET
    assert panel.trail()[-1] == ("connection.changed", {"rate": {"from": stripe.rate, "to": 0}})


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("move", [{"base_url": "https://example.com"}, {"options": '{"proxy": "http://example.com"}'}])
def test_a_secret_does_not_follow_a_new_route(panel, stripe, move, named, monkeypatch):
    if named:
        monkeypatch.setenv("STRIPE_KEY", SECRET)
        Connection.objects.update(encrypted_secret="", secret_env="STRIPE_KEY")
    assert list(panel.refusal(stripe, **move)) == ["secret"]
    panel.save(stripe, **move, secret="sk_test_another")
    assert secret_now() == "sk_test_another"
    assert {*move, "encrypted_secret"} <= set(panel.trail()[-1][1])


def test_a_secret_can_be_removed(panel, stripe):
    panel.save(stripe, base_url="https://example.com", forget_secret=True)
    assert secret_now() == ""


def test_the_panel_cannot_name_one_of_the_servers_variables(panel):
    panel.save(Connection, name="crm", provider="http", base_url="https://example.com", secret_env="DATABASE_URL")
    assert Connection.objects.get().secret_env == ""


@pytest.mark.parametrize(
    "mistake",
    [
        {"base_url": "ftp://example.com"},
        {"base_url": "https://user:password@example.com"},
        {"base_url": "http://["},
        {"provider": "nobody"},
        {"options": "[]"},
        {"options": '{"headers": NaN}'},
        {"options": '{"colour": "red"}'},
        {"options": '{"probe_path": "/a", "probe_path": "/b"}'},
        {"options": '{"probe_path": "\\ud800"}'},
        {"options": "[" * 3000 + "]" * 3000},
        {"rate": "nan"},
        {"rate": "1e-300"},
        {"timeout_s": "1e15"},
    ],
)
def test_a_mistake_is_shown_at_its_field(panel, mistake):
    given = {"name": "crm", "provider": "http", "base_url": "https://example.com"}
    assert list(panel.refusal(Connection, **given | mistake)) == list(mistake)


def test_the_test_button_asks_the_provider_and_writes_nothing(panel, stripe, provider):
    assert "The connection works" in panel.press(stripe, "test")
    assert not provider.calls
    Connection.objects.update(encrypted_secret="", secret_env="A_VARIABLE_THAT_IS_NOT_SET")
    assert "The test failed" in panel.press(stripe, "test")


def test_the_command_line_leaves_the_same_trail(panel):
    add_connection("crm", "http", "https://example.com", by="command line", secret=SECRET)
    entry = AuditEntry.objects.first()
    assert (entry.by, entry.kind, entry.subject) == ("command line", "connection.added", "crm")
    assert entry.data["base_url"] == "https://example.com"
    assert SECRET not in str(entry.data)
    with pytest.raises(Conflict, match="already"):
        add_connection("crm", "http", "https://example.org", by="command line")


@pytest.mark.parametrize("secret", ["s3cr3t-key", "sk_live_s3cr3t"])
def test_a_secret_given_as_a_variables_name_is_refused_and_not_repeated(panel, secret):
    with pytest.raises(Invalid, match="not the secret itself") as refusal:
        add_connection("crm", "http", "https://example.com", by="command line", secret_env=secret)
    assert "s3cr3t" not in str(refusal.value)


def test_a_channels_address_and_secret_are_write_only(panel):
    given = {"name": "ops", "kind": "webhook", "url": "https://example.com/private-path"}
    assert "signing secret" in panel.refusal(Channel, **given)["__all__"]
    panel.save(Channel, **given, secret=SECRET)
    panel.save(Channel.objects.get(), outcomes=False)
    channel = Channel.objects.get()
    assert api.decrypt_secret(channel.encrypted_url) == given["url"]
    seen = panel.open(Channel).text + panel.open(channel).text + str(panel.trail())
    for hidden in (SECRET, "private-path", channel.encrypted_url, channel.encrypted_secret):
        assert hidden not in seen
    assert panel.trail()[-1] == ("channel.changed", {"outcomes": {"from": True, "to": False}})


BANK = {"name": "bank", "provider": "http", "base_url": "https://bank.example"}
PROXY = '{"proxy": "http://user@proxy.example"}'


def test_further_secrets_are_encrypted_kept_apart_and_do_not_follow_a_new_route(panel, certificate):
    pasted = Path(certificate[1]).read_text().replace("\n", "")  # as a one-line box takes it
    panel.save(Connection, **BANK, options=PROXY, secret=SECRET, proxy_password="proxy-word", client_certificate=pasted)
    panel.save(Connection.objects.get(), secret="sk_test_another")
    assert unpack(secret_now()) == Credentials("sk_test_another", "proxy-word", pasted)
    bank = Connection.objects.get()
    seen = panel.open(bank).text + str(panel.trail()) + str(Connection.objects.values().get())
    assert "with a client certificate" in seen and "proxy-word" not in seen and pasted[-80:-40] not in seen
    moved = panel.refusal(bank, base_url="https://other.example", secret=SECRET)
    assert list(moved) == ["proxy_password", "client_certificate"]


@pytest.mark.parametrize("mistake", [{"client_certificate": "not PEM"}, {"proxy_password": "with no proxy"}])
def test_a_further_secret_that_cannot_be_used_is_refused(panel, mistake):
    assert list(panel.refusal(Connection, **BANK | mistake)) == list(mistake)


@pytest.mark.django_db(transaction=True)
def test_an_mcp_servers_tools_are_read_on_saving_and_accepted_by_a_button(panel, desk):
    typed = {"provider": "mcp", "base_url": desk.url, "secret": mcp_server.SECRET}
    assert "Choose another name" in panel.refusal(Connection, name="stripe", **typed)["name"]
    panel.save(Connection, name="desk", **typed)
    connection = Connection.objects.get()
    assert "desk.credit" in panel.open(connection).text
    for tools, cause in [
        ('{"ticket": {"class": "read"}}', 'Did you mean "tickets"?'),
        ('{"tickets": {"clas": "read"}}', "tools.tickets, clas: there is no such key"),
        ('{"credit": {"recipient": "client"}}', 'no argument "client"'),
    ]:
        assert cause in panel.refusal(connection, options=f'{{"tools": {tools}}}')["options"]
    desk.redefine("close")
    panel.save(connection, options='{"tools": {"tickets": {"class": "read"}}}')
    assert not api.catalog().get("desk.tickets").writes and secret_now() == mcp_server.SECRET
    assert "Tools changed: close (description, hints)." in panel.press(connection, "refresh")
    assert panel.trail()[-1] == ("connection.tools_read", {"changed": ["close (description, hints)"]})
