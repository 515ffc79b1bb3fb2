from django.apps.registry import Apps
from django.db import migrations, models
from django.utils import timezone

from console.accounts.identities import identity_key
from console.config.environment import variable


def end_access_of_inactive_people(apps: Apps, schema_editor: object) -> None:
    apps.get_model("console", "User").objects.filter(is_active=False).update(session_epoch=1, link_epoch=1)
    apps.get_model("console", "Link").objects.filter(user__is_active=False).delete()
    tokens = apps.get_model("console", "ApiToken").objects.filter(user__is_active=False, revoked_at=None)
    tokens.update(revoked_at=timezone.now())


def bind_identities_to_their_issuers(apps: Apps, schema_editor: object) -> None:
    """Each link holds the claims of its last ID token, so its issuer is known even if the setting has changed."""
    for account in apps.get_model("socialaccount", "SocialAccount").objects.all():
        issuer = (account.extra_data.get("id_token") or {}).get("iss") or variable("PLANPIN_OIDC_URL")
        account.uid = identity_key(issuer, account.uid)
        account.save(update_fields=["uid"])


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0003_index_connections"),
        ("socialaccount", "0006_alter_socialaccount_extra_data"),
    ]

    operations = [
        migrations.AddField(
            model_name="user",
            name="link_epoch",
            field=models.PositiveIntegerField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="user",
            name="session_epoch",
            field=models.PositiveIntegerField(default=0, editable=False),
        ),
        migrations.RunPython(end_access_of_inactive_people),
        migrations.RunPython(bind_identities_to_their_issuers),
    ]
