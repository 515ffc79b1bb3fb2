"""Index the connections of each new run and standing approval, in the transaction that stores it."""

from django.db.models.signals import post_save
from django.dispatch import receiver

from console.models.teams import RunConnection, StandingConnection
from console.teams.access import connections_of, require_use
from engine.models import RunSource, StandingApproval
from engine.planning.plan import Plan


@receiver(post_save, sender=RunSource)
def admit_run(instance: RunSource, created: bool, **_: object) -> None:
    """Refuse a run on another team's connection, by whatever route it was submitted. It is still a draft."""
    if not created:
        return
    run, names = instance.run, Plan.from_json(instance.plan).connections
    if run.undoes:  # The engine also asks for these by itself, and that must not fail because a member has left.
        names |= connections_of(run.undoes)
    else:
        require_use(run.submitter, names)
    RunConnection.objects.bulk_create(RunConnection(run=run, connection=name) for name in names)


@receiver(post_save, sender=StandingApproval)
def admit_standing(instance: StandingApproval, created: bool, **_: object) -> None:
    if not created:
        return
    names = instance.document["connections"]
    for username in (instance.requester, *instance.document["submitters"]):
        require_use(username, names)
    StandingConnection.objects.bulk_create(StandingConnection(standing=instance, connection=name) for name in names)
