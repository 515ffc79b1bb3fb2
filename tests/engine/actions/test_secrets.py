import base64
import json

from engine.actions.secrets import hide, safe_cause


def test_a_secret_is_hidden_in_each_form_that_it_travels_in():
    echoed = ["user:pass/word", "user%3Apass%2Fword", base64.b64encode(b"user:pass/word").decode()]
    assert hide({"echoed": echoed}, "user:pass/word") == {"echoed": ["[secret]"] * 3}


def test_a_credentials_secret_fields_are_hidden_and_its_ids_are_kept():
    kept = {"account_id": "12345678", "base_url": "https://shop.example"}
    hidden = {"pin": "87654321", "webhook_url": "https://chat.example/T0/K", "database_url": "pg://u:word@db.example"}
    shown = hide([*kept.values(), *hidden.values()], json.dumps(kept | hidden))
    assert shown == [*kept.values(), "[secret]", "[secret]", "[secret]"]


def test_cutting_a_long_cause_leaves_no_half_of_the_secret():
    assert "sk_" not in safe_cause("x" * 490 + "sk_live_0123456789" + "x" * 100, "sk_live_0123456789")


def test_a_password_alone_and_a_nested_field_are_hidden():
    assert hide("clerk-one gave pass/word", "clerk-one:pass/word") == "clerk-one gave [secret]"
    assert hide("key-of-the-shop", "key-of-the-shop:") == "[secret]"
    assert hide("12345678 abcdefgh", '{"oauth": {"id": "12345678", "token": "abcdefgh"}}') == "12345678 [secret]"
