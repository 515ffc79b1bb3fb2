"""People, their roles, and the secrets by which they prove who they are."""

import hashlib
from collections.abc import Iterable
from typing import ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import Group
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone

from engine.core.errors import Invalid
from engine.models.fields import JsonText

ROLES = ("viewer", "author", "approver", "admin")
# What a token can be narrowed to, within its owner's roles.
TOKEN_SCOPES = {
    "read": "read everything",
    "submit": "start runs and follow its owner's runs",
    "save": "save workflows",
    "decide": "decide requests",
}


def digest_of(secret: str) -> str:
    """Hash a token or a link for storage. They are long and random, so a plain hash keeps them safe."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _holders_of(role: str) -> Q:
    """Build the filter for users with a role. Every role may view. No other role implies another."""
    if role == "viewer":
        return Q(*[Q(**{f"is_{name}": True}) for name in ROLES], _connector=Q.OR)
    return Q(**{f"is_{role}": True})


class UserManager(BaseUserManager["User"]):
    def with_role(self, role: str) -> models.QuerySet["User"]:
        return self.filter(_holders_of(role), is_active=True)


class User(AbstractBaseUser):
    """A person. Pins and runs name people by username, so one is never changed, and never freed for another."""

    username = models.CharField(
        max_length=150,
        unique=True,
        validators=[
            RegexValidator(
                r"\A[A-Za-z0-9][A-Za-z0-9._-]*\Z", "Use letters, digits, dots, dashes and underscores, as in ops.admin."
            )
        ],
    )
    email = models.EmailField("e-mail address")
    is_active = models.BooleanField("active", default=True, help_text="Turn it off when someone leaves.")
    is_viewer = models.BooleanField("viewer", default=False, help_text="Sees runs and requests. Every role may.")
    is_author = models.BooleanField("author", default=False, help_text="Saves workflows and starts runs.")
    is_approver = models.BooleanField("approver", default=False, help_text="Decides requests.")
    is_admin = models.BooleanField("admin", default=False, help_text="Manages people, connections and policy.")
    groups = models.ManyToManyField(Group, blank=True, related_name="user_set", related_query_name="user")
    date_joined = models.DateTimeField("added", default=timezone.now, editable=False)
    # Sessions and password links are signed with these, so raising one ends all of its kind for good.
    session_epoch = models.PositiveIntegerField(default=0, editable=False)
    link_epoch = models.PositiveIntegerField(default=0, editable=False)

    objects: ClassVar[UserManager] = UserManager()

    USERNAME_FIELD = "username"
    EMAIL_FIELD = "email"

    class Meta:
        ordering = ["username"]
        constraints = [
            models.UniqueConstraint(
                Lower("username"), name="one_person_for_a_name", violation_error_message="That username is taken."
            ),
            models.UniqueConstraint(
                Lower("email"),
                condition=~Q(email=""),
                name="one_person_for_an_address",
                violation_error_message="Another account has that e-mail address.",
            ),
        ]

    @property
    def roles(self) -> set[str]:
        return {role for role in ROLES if getattr(self, f"is_{role}")}

    def has_role(self, role: str) -> bool:
        return self.is_active and (bool(self.roles) if role == "viewer" else role in self.roles)

    def set_roles(self, roles: Iterable[str]) -> None:
        """Set the roles, and save at once if the user is stored. The audit trail is left to the caller."""
        wanted = set(roles)
        if unknown := sorted(wanted - set(ROLES)):
            raise Invalid(f'There is no role "{unknown[0]}". The roles are {", ".join(ROLES)}.')
        for role in ROLES:
            setattr(self, f"is_{role}", role in wanted)
        if self.pk:
            self.save(update_fields=[f"is_{role}" for role in ROLES])

    def get_session_auth_hash(self) -> str:
        return super().get_session_auth_hash() + (f"|{self.session_epoch}" if self.session_epoch else "")

    # Django's admin asks these three. The admin role answers them all; there are no finer permissions.

    @property
    def is_staff(self) -> bool:
        return self.has_role("admin")

    def has_perm(self, perm: str, obj: object = None) -> bool:
        return self.is_staff

    def has_module_perms(self, app_label: str) -> bool:
        return self.is_staff


class ApiToken(models.Model):
    """An API token. Only the hash is kept: nobody can read a token after it is first shown."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField("made", default=timezone.now)
    last_used_at = models.DateTimeField("last used", null=True, blank=True)
    revoked_at = models.DateTimeField("revoked", null=True, blank=True)
    expires_at = models.DateTimeField("expires", null=True, blank=True)
    scopes = JsonText(default=list, blank=True, help_text="With none, it has all of its owner's roles.")
    workflows = JsonText(default=list, blank=True, help_text="The only saved workflows that it may start, if any.")

    class Meta:
        ordering = ["-id"]
        verbose_name = "API token"

    def __str__(self) -> str:
        return self.name

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def powers(self) -> str:
        """What it may do, in words that follow "may"."""
        words = dict(TOKEN_SCOPES)
        if self.workflows:
            words["submit"] = f"start {', '.join(self.workflows)} and follow those runs"
        return "; ".join(words[scope] for scope in self.scopes) or "do all that its owner's roles allow"


class SetupLink(models.Model):
    """The hash of a link that makes the first admin. Each start of a server with no admin adds one."""

    token_hash = models.CharField(max_length=64, primary_key=True)
    expires_at = models.DateTimeField()


class Throttle(models.Model):
    """How often one client has done one thing in a window of time."""

    key = models.CharField(max_length=200, primary_key=True)
    count = models.PositiveIntegerField(default=1)
    expires_at = models.DateTimeField(db_index=True)


class CacheEntry(models.Model):
    """The table of Django's database cache, where all processes share sign-in limits and used one-time codes.

    It is a model so that migrations make it.
    """

    cache_key = models.CharField(max_length=255, primary_key=True)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)
