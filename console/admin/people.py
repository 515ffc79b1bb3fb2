"""Users, groups and tokens. Nothing here lets an admin act as a colleague: no password, no address, no token."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth.models import Group
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from console.accounts.groups import reasons_to_keep_group
from console.accounts.people import end_access, mail_password_link, password_link
from console.accounts.tokens import revoke_tokens
from console.admin.base import Audited
from console.admin.forms import RowBoxes, RowForm
from console.admin.panel import site
from console.admin.readonly import ReadOnly
from console.audit import trail
from console.models.accounts import ROLES, ApiToken, User
from engine.core.data import Json
from engine.core.errors import Conflict

ROLE_FIELDS = [f"is_{role}" for role in ROLES]


class UserForm(RowForm):
    groups = RowBoxes(Group.objects.order_by("name"), help_text="A policy rule can ask for approvers from a group.")

    def clean_email(self) -> str:
        return str(self.cleaned_data["email"]).lower()

    def clean(self) -> None:
        super().clean()
        given = self.cleaned_data
        if given["is_active"] and not any(given[role] for role in ROLE_FIELDS):
            raise forms.ValidationError("Give at least one role.")
        other_admins = User.objects.with_role("admin").exclude(pk=self.instance.pk)
        if not (given["is_active"] and given["is_admin"]) and not other_admins.exists():
            raise forms.ValidationError("This is the only admin. Make someone else an admin first.")


@admin.register(User, site=site)
class Users(Audited):
    about = "Invite people, give them roles, and turn them off when they leave."
    form = UserForm
    fieldsets = [
        (None, {"fields": ["username", "email", "is_active"]}),
        ("Roles", {"fields": [*ROLE_FIELDS]}),
        (None, {"fields": ["groups"]}),
    ]
    # An admin who could change an address could have a colleague's links and password resets sent to themselves.
    fixed = ("username", "email")
    list_display = ["username", "email", "role_names", "standing", "last_login"]
    search_fields = ["username", "email"]
    search_help_text = "Username or e-mail address"
    verbs = {"mail_link": "Mail a password link"}

    @admin.display(description="roles")
    def role_names(self, user: User) -> str:
        return ", ".join(role for role in ROLES if role in user.roles)

    @admin.display(description="account")
    def standing(self, user: User) -> str:
        return "active" if user.is_active else "off"

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def store(self, row: User, form: Any) -> None:
        if row.pk is None:
            row.set_unusable_password()
            row.save()
        else:
            row.save(update_fields=["is_active", *ROLE_FIELDS])

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if change and "is_active" in form.changed_data:  # either way, for a link that was being mailed meanwhile
            end_access(obj, by=request.user.get_username())

    def response_add(self, request: HttpRequest, obj: User, post_url_continue: Any = None) -> HttpResponse:
        by = request.user.get_username()
        if not obj.is_active:
            messages.success(request, f"{obj} is added, and can be invited once they are active.")
            return self.response_post_save_add(request, obj)
        if settings.EMAIL_CONFIGURED:
            mail_password_link(obj, invited_by=by)
            messages.success(request, f"An invitation is on its way to {obj.email}.")
            return self.response_post_save_add(request, obj)
        # With no mail, the admin must carry the invitation. This is the only time that a link is shown.
        trail.record(by, "invitation.shown", obj.username)
        context = {**site.each_context(request), "pages": self, "invited": obj, "link": password_link(obj)}
        return TemplateResponse(request, "admin/invitation.html", context)

    def verbs_for(self, row: User) -> list[str]:
        return ["mail_link"] if settings.EMAIL_CONFIGURED and row.is_active else []

    def mail_link(self, request: HttpRequest, user: User) -> str:
        if not self.verbs_for(user):
            raise Conflict("A link can be mailed only to an active user, and only when mail is set up.")
        by = request.user.get_username()
        mail_password_link(user, invited_by="" if user.last_login else by)
        trail.record(by, "password_link.mailed", user.username)
        return f"A link is on its way to {user.email}."


class GroupForm(RowForm):
    members = RowBoxes(User.objects.all())

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.initial["members"] = list(self.instance.user_set.all())


@admin.register(Group, site=site)
class Groups(Audited):
    about = "Sets of people that policy rules can ask for."
    form = GroupForm
    fields = ["name", "members"]
    fixed = ("name",)  # rules and open requests know a group by its name
    list_display = ["name", "member_names"]
    ordering = ["name"]

    @admin.display(description="members")
    def member_names(self, group: Group) -> str:
        return ", ".join(user.username for user in User.objects.filter(groups=group))

    def stored_state(self, row: Group) -> Json:
        return super().stored_state(row) | {"members": self.member_names(row)}

    def save_model(self, request: HttpRequest, obj: Group, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        _set_members(obj, set(form.cleaned_data["members"]), by=request.user.get_username())

    def delete_model(self, request: HttpRequest, obj: Group) -> None:
        _set_members(obj, set(), by=request.user.get_username())
        super().delete_model(request, obj)

    def reasons_to_keep(self, row: Group) -> list[str]:
        return reasons_to_keep_group(row)


def _set_members(group: Group, members: set[User], *, by: str) -> None:
    for user in members ^ set(User.objects.filter(groups=group)):
        before = trail.facts_of(user)
        (user.groups.add if user in members else user.groups.remove)(group)
        trail.record_change(user, before, trail.facts_of(user), by=by)


@admin.register(ApiToken, site=site)
class Tokens(ReadOnly):
    about = "People make their own on their account page. You can revoke one, never read it."
    shown = ("name", "user", "created_at", "last_used_at", "expires_at", "revoked_at")
    list_display = ("name", "user", "may", "last_used_at", "expires_at", "revoked_at")
    list_select_related = ["user"]
    verbs = {"revoke": "Revoke"}

    def may(self, token: ApiToken) -> str:
        return token.powers

    def facts(self, row: ApiToken) -> list[tuple[str, str]]:
        return [*super().facts(row), ("May", row.powers)]

    def verbs_for(self, row: ApiToken) -> list[str]:
        return [] if row.revoked_at else ["revoke"]

    def revoke(self, request: HttpRequest, token: ApiToken) -> str:
        revoke_tokens(ApiToken.objects.filter(pk=token.pk), by=request.user.get_username())
        return "The token is revoked."
