"""The key in an invitation or a password link. allauth loads this by the name in its settings."""

from allauth.account.forms import EmailAwarePasswordResetTokenGenerator

from console.models.accounts import User


class PasswordLinkKeys(EmailAwarePasswordResetTokenGenerator):  # type: ignore[misc]
    def _make_hash_value(self, user: User, timestamp: int) -> str:
        return f"{super()._make_hash_value(user, timestamp)}{f'|{user.link_epoch}' if user.link_epoch else ''}"
