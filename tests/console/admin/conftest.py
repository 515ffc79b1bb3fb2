import pytest
from django.test import Client
from django.urls import reverse

from console.models.audit import AuditEntry
from engine import api
from tests.support.people import person


class Panel:
    """The admin panel as one admin uses it."""

    def __init__(self, user):
        self.user, self.client = user, Client()
        self.client.force_login(user)

    def url(self, thing, page):
        args = [] if isinstance(thing, type) else [thing.pk]
        return reverse(f"admin:{thing._meta.app_label}_{thing._meta.model_name}_{page}", args=args)

    def open(self, thing, **query):
        return self.client.get(self.url(thing, "changelist" if isinstance(thing, type) else "change"), query)

    def post(self, thing, **changes):
        """Adds to a model or changes a row: posts its form as it is drawn, with `changes` typed in."""
        url = self.url(thing, "add" if isinstance(thing, type) else "change")
        drawn = {field.name: field.value() for field in self.client.get(url).context["adminform"].form}
        return self.client.post(url, {k: v for k, v in (drawn | changes).items() if v is not None and v is not False})

    def save(self, thing, **changes):
        answer = self.post(thing, **changes)
        assert answer.status_code == 302, answer.context["errors"]

    def refusal(self, thing, **changes):
        """The errors by field."""
        answer = self.post(thing, **changes)
        assert answer.status_code == 200, "it was saved"
        return {name: " ".join(errors) for name, errors in answer.context["adminform"].form.errors.items()}

    def press(self, row, verb, **data):
        """The text of the page that follows."""
        return self.client.post(self.url(row, verb), data, follow=True).text

    def remove(self, row):
        return self.client.post(self.url(row, "delete"), {"post": "yes"})

    def trail(self):
        """What this admin has done, oldest first."""
        return list(AuditEntry.objects.filter(by=self.user.username).order_by("id").values_list("kind", "data"))


@pytest.fixture
def panel(db):
    api.prepare_keys()
    return Panel(person("admin", "admin"))
