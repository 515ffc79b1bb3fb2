from django.urls import reverse

from console.accounts.people import add_user


def test_only_people_who_have_signed_in_may_post_a_large_form(client, db):
    large = {"login": "x" * 3_000_000}
    assert client.post(reverse("account_login"), large).status_code == 413
    client.force_login(add_user("author", "author@example.com", ["author"]))
    assert client.post(reverse("account_login"), large).status_code == 302
