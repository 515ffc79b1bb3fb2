"""Connections and channels. Their secrets can be written here, never read."""

from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.http import HttpRequest, HttpResponseRedirect

from console.admin.base import Audited
from console.admin.forms import JsonBox, RowForm, secret_field
from console.admin.panel import site
from console.delivery.channels import set_target
from console.models.outbox import Channel
from console.models.teams import Team
from console.models.validation import problems_shown
from console.operations.connections import check_connection, check_credentials, is_rerouted, probe, provider_named
from console.operations.tools import has_tools, refresh_tools
from console.teams.ownership import owner_of, set_owner
from engine import api
from engine.actions.credentials import PARTS, Credentials, unpack
from engine.core.errors import Conflict, Invalid, PlanpinError, Problem
from engine.models import Connection


def _providers() -> list[tuple[str, str]]:
    return [("", "Choose one"), *sorted((provider.name, provider.name) for provider in api.catalog().providers())]


class ConnectionForm(RowForm):
    """A connection's form. It names no environment variable, or an admin could send any of the server's anywhere."""

    secret = secret_field("Secret", "An API key or a password. It is encrypted, and never shown again.")
    proxy_password = secret_field("Proxy's password", 'For the user that the option "proxy" names.')
    client_certificate = secret_field("Client certificate", "Paste the certificate and its private key, both as PEM.")
    forget_secret = forms.BooleanField(label="Remove the stored secrets", required=False)
    rate = forms.FloatField(
        required=False,
        min_value=0,
        help_text="Calls a second over all workers. Empty takes the provider's default; 0 is no limit.",
    )
    team = forms.ModelChoiceField(
        Team.objects.all(),
        required=False,
        empty_label="None: it is everybody's",
        help_text="Only its members can use this connection, or see the runs that use it, past ones too.",
    )
    options = JsonBox(4, "The provider's settings as a JSON object, such as a model's prices. Put no secret here.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["base_url"].help_text = "Such as https://api.stripe.com. Workflows reach only what lies under it."
        if self.instance.pk:
            self.initial["team"] = owner_of(self.instance.name)
            for part in PARTS:
                self.fields[part].help_text += " Leave it empty to keep what is there."
        else:
            self.fields["name"].help_text = (
                "What workflows call it; it cannot be changed. "
                "A node that names no connection takes the one named like its provider, such as stripe."
            )
            self.fields["provider"] = forms.ChoiceField(choices=_providers())
            self.initial["rate"] = None

    def clean_base_url(self) -> str:
        return str(self.cleaned_data["base_url"]).rstrip("/")

    def clean(self) -> None:
        super().clean()
        if self.errors:
            return
        given, stored = self.cleaned_data, self.instance
        provider = given.get("provider", stored.provider)
        given["options"] = {} if given["options"] is None else given["options"]
        with problems_shown(self):
            if given["rate"] is None:
                given["rate"] = provider_named(provider).default_rate
            wanted = Connection(
                provider=provider, base_url=given["base_url"], options=given["options"], rate=given["rate"]
            )
            wanted.pk, wanted.name = stored.pk, given.get("name", stored.name)
            wanted.daily_statement = given["daily_statement"]
            check_connection(wanted)
            self._set_secrets(wanted)

    def _set_secrets(self, wanted: Connection) -> None:
        """Store the typed secrets. An empty part is kept, but only for the address and options it was given for."""
        given, stored = self.cleaned_data, self.instance
        typed = {part: given[part] for part in PARTS if given[part]}
        kept = Credentials() if given["forget_secret"] else _stored_credentials(stored)
        moved = is_rerouted(stored, wanted.base_url, wanted.options)
        is_opaque = stored.secret_env or (stored.encrypted_secret and kept == Credentials())
        if is_opaque and (moved or typed) and not ("secret" in typed or given["forget_secret"]):
            raise Invalid([Problem("secret", "The secret does not follow this change. Enter it again.")])
        if stale := [part for part in PARTS if moved and getattr(kept, part) and part not in typed]:
            cause = "A secret does not follow a new address or new options. Enter it again."
            raise Invalid(Problem(part, cause) for part in stale)
        if typed or given["forget_secret"]:
            credentials = replace(kept, **typed)
            check_credentials(wanted, credentials)
            stored.encrypted_secret = api.encrypt_secret(credentials.packed()) if typed else ""
            stored.secret_env = ""


def _stored_credentials(connection: Connection) -> Credentials:
    """Decrypt the stored credentials. If that fails they count as empty, so that an admin can replace them."""
    try:
        return unpack(api.decrypt_secret(connection.encrypted_secret) if connection.encrypted_secret else "")
    except PlanpinError:
        return Credentials()


@admin.register(Connection, site=site)
class Connections(Audited):
    about = "The outside systems that workflows may reach."
    form = ConnectionForm
    fixed = ("name", "provider", "secret_source")
    list_display = ["name", "provider", "base_url", "secret_source", "rate", "concurrency"]
    verbs = {"test": "Test the saved connection", "refresh": "Read its tools again, and accept them"}
    change_form_template = "admin/connection_form.html"

    def verbs_for(self, row: Connection) -> list[str]:
        return list(self.verbs) if has_tools(row.provider) else ["test"]

    def more_about(self, request: HttpRequest, row: Connection) -> dict[str, Any]:
        return {"tools": api.catalog().tools_of(row.name) if has_tools(row.provider) else None}

    def save_model(self, request: HttpRequest, obj: Connection, form: Any, change: bool) -> None:
        """Save the connection. A server whose tools were never read is asked once the save has released its locks."""

        def read_tools() -> None:
            try:
                messages.success(request, self.refresh(request, obj))
            except PlanpinError as error:
                messages.error(request, str(error))

        super().save_model(request, obj, form, change)
        if has_tools(obj.provider) and not obj.tools.exists():
            transaction.on_commit(read_tools)

    def refresh(self, request: HttpRequest, connection: Connection) -> str:
        return " ".join(refresh_tools(connection, by=request.user.get_username()))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        secret = ["secret_source", *PARTS, "forget_secret"] if obj else PARTS
        return [
            (None, {"fields": ["name", "provider", "base_url", *secret, "team"]}),
            ("Pace", {"fields": ["rate", "concurrency", "timeout_s"]}),
            (None, {"fields": ["options", "daily_statement"]}),
        ]

    def store(self, row: Connection, form: Any) -> None:
        team, is_new = form.cleaned_data["team"], row.pk is None
        row.save()
        if team or not is_new:  # else a removed connection of this name keeps its team, and so do its past runs
            set_owner(row.name, team)

    def response_post_save_add(self, request: HttpRequest, obj: Connection) -> HttpResponseRedirect:
        """Go to the new connection's own page, which has the test that one wants next."""
        return HttpResponseRedirect(self.url("change", obj.pk))

    @admin.display(description="secret now")
    def secret_source(self, connection: Connection) -> str:
        if connection.secret_env:
            return f"from ${connection.secret_env}"
        parts = [part.replace("_", " ") for part in PARTS[1:] if getattr(_stored_credentials(connection), part)]
        return (
            ", ".join(["stored", "encrypted", *(f"with a {part}" for part in parts)])
            if connection.encrypted_secret
            else "none"
        )

    def test(self, request: HttpRequest, connection: Connection) -> str:
        works, sentence = probe(connection)
        if not works:
            raise Conflict(f"The test failed. {sentence}")
        return f"The connection works. {sentence}"


class ChannelForm(RowForm):
    url = secret_field(
        "Address", "An Apprise address, slack://BOT_TOKEN/CHANNEL_ID or a webhook's URL. Leave it empty to keep it."
    )
    secret = secret_field("Signing secret", "For Slack or a webhook. Leave it empty to keep what is there.")

    def clean(self) -> None:
        super().clean()
        if not self.errors:
            self.instance.kind = self.cleaned_data.get("kind", self.instance.kind)
            with problems_shown(self):
                set_target(self.instance, self.cleaned_data["url"], self.cleaned_data["secret"])


@admin.register(Channel, site=site)
class Channels(Audited):
    about = "Chat rooms and webhooks that hear of requests. They never get a personal link."
    form = ChannelForm
    fields = ["name", "kind", "url", "secret", "team", "outcomes", "enabled"]
    fixed = ("kind",)
    list_display = ["name", "kind", "team", "outcomes", "enabled"]
