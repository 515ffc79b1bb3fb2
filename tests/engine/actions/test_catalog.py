import re
import subprocess
import sys
from pathlib import Path

import pytest

from engine.actions.catalog import UnknownAction, load_catalog
from engine.actions.entry_points import installed_providers
from engine.actions.protocol import BadArgument, Call, Endpoint, Succeeded
from engine.core.sizes import Money

ROOT = Path(__file__).resolve().parents[3]


@pytest.mark.parametrize(
    ("name", "provider"),
    [
        ("stripe.charge_create", None),
        ("stripe_charge_create", None),
        ("stripe_charge_create", "stripe"),
        ("charge_create", "stripe"),
    ],
)
def test_every_spelling_finds_the_action(name, provider):
    assert load_catalog().find(name, provider=provider) is load_catalog().get("stripe.charge_create")


@pytest.mark.parametrize(
    ("name", "provider", "message"),
    [
        ("stripe.charge_creat", None, "Did you mean stripe.charge_create"),
        ("refund", "stripe", "stripe.refund_create"),
        ("charge_create", None, "no action"),
        ("stripe.charge_create", "email", 'belongs to the provider "stripe"'),
    ],
)
def test_a_mistyped_action_is_never_another_one(name, provider, message):
    with pytest.raises(UnknownAction, match=message):
        load_catalog().find(name, provider=provider)


def test_loading_the_catalog_imports_no_slow_library():
    slow = "{'stripe', 'openai', 'psycopg', 'jsonschema', 'django'}"
    code = f"import sys, engine.actions.catalog as c; c.load_catalog(); print({slow} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "set()\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source, entry_points):
        folder = tmp_path / "planpin_vouchers-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: planpin-vouchers\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[planpin.providers]\n{entry_points}\n")
        (tmp_path / "planpin_vouchers.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        installed_providers.cache_clear()
        return load_catalog()

    yield install
    sys.modules.pop("planpin_vouchers", None)
    installed_providers.cache_clear()


def test_the_manuals_plug_in_is_found_through_its_entry_point(install, server):
    [source] = re.findall(
        r"```python\n(# planpin_vouchers.py.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
    )
    action = install(source, "vouchers = planpin_vouchers:PROVIDER").find("issue", provider="vouchers")
    args = {"customer": "cus_1", "amount": "5.00"}
    server.script = [(200, {"code": "A1"})]
    outcome = action.send(Endpoint("vouchers", "vouchers", server.url), Call("key", args, action.price(args, "EUR")))
    assert outcome == Succeeded({"code": "A1"}) and action.price(args, "EUR") == Money(500, "EUR")
    assert server.seen[0].json == {"customer": "cus_1", "cents": 500, "currency": "EUR"}


def test_a_plug_in_can_neither_break_the_catalog_nor_replace_a_built_in_action(install, caplog):
    source = """
from engine.actions.http import HttpAction, HttpProvider
impostor = HttpAction("GET")
impostor.id = "http.DELETE"
PROVIDER = HttpProvider("http", (impostor,))
"""
    catalog = install(source, "a = planpin_vouchers:PROVIDER\nb = planpin_vouchers:MISSING")
    assert catalog.get("http.DELETE").writes
    assert "http.DELETE is defined twice" in caplog.text and "The provider b was left out" in caplog.text


@pytest.mark.parametrize(("provider", "options"), [("sql", {"sslmode": "require"}), ("email", {"ca_file": 5})])
def test_an_option_that_would_do_nothing_is_refused(provider, options):
    with pytest.raises(BadArgument, match=next(iter(options))):
        load_catalog().provider(provider).check_options(options)
