"""Who may decide, and whose signature counts. Always read from the database as it stands now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar
from uuid import UUID

from django.db.models import F, Q, QuerySet

from console.errors import Forbidden, NeedsProof
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Decision, Delegation, Signature
from console.teams.access import Teams, in_all, teams_of, usable
from engine.core.data import Json
from engine.models import HoldState, Installation, PolicyRule

S = TypeVar("S", bound=Signature)


def proves(given: str, needed: str) -> bool:
    strength = PolicyRule.Proof.values.index
    return strength(given) >= strength(needed)


@dataclass(frozen=True)
class Panel:
    """The people whom a verdict asks for, less those whose own work it is.

    Each member has one seat in the quorum. A deputy who is not a member may fill the seat of one who has named them.
    """

    quorum: int
    groups: tuple[str, ...]
    proof: str
    interested: frozenset[str]
    teams: Teams

    @classmethod
    def of(cls, verdict: Json, interested: Collection[str], teams: Teams) -> Self:
        barred = () if Installation.get().solo else interested
        return cls(max(1, verdict["quorum"]), tuple(verdict["groups"]), verdict["proof"], frozenset(barred), teams)

    def members(self) -> QuerySet[User]:
        people = self._approvers()
        for group in self.groups:
            people = people.filter(groups__name=group)
        return people

    def deciders(self, taken: Collection[int] = ()) -> QuerySet[User]:
        """Return the members and today's deputies, less those who could only fill a seat in `taken`."""
        if not self.groups:  # every possible deputy is then a member
            return self.members().exclude(pk__in=taken)
        free = self.members().exclude(pk__in=taken).values("pk")
        deputies = Delegation.objects.in_force().filter(principal__in=free).exclude(deputy__in=self.members())
        return self._approvers().filter(Q(pk__in=free) | Q(pk__in=deputies.values("deputy")))

    def why_not(self, user: User) -> str | None:
        """Say why this person may not decide, whether or not the request is open or they have signed."""
        if self.deciders().filter(pk=user.pk).exists():
            return None
        if user.username in self.interested:
            return "Nobody decides on their own work. Someone else must approve it; you can cancel it."
        if not User.objects.with_role("approver").filter(pk=user.pk).exists():
            return "Only people with the approver role may decide."
        if not self._approvers().filter(pk=user.pk).exists():
            return f"Only members of {self._teams_text()} may decide this."
        return f"Policy asks for approvers who are in {self._groups_text()}."

    def admit(self, user: User, proof: str | None = None) -> None:
        """Raise unless they may decide and, where a proof is given, it is strong enough to approve with."""
        if reason := self.why_not(user):
            raise Forbidden(reason)
        if proof and not proves(proof, self.proof):
            raise NeedsProof(self.proof)

    def principal_of(self, user: User, counted: Collection[Signature] = ()) -> User | None:
        """Find the member whose free seat this person would fill as a deputy. None for a member."""
        members = self.members()
        if members.filter(pk=user.pk).exists():
            return None
        naming = Delegation.objects.in_force().filter(deputy=user).values("principal")
        return members.filter(pk__in=naming).exclude(pk__in=self._seats(counted)).first()

    def count(self, signatures: Iterable[S]) -> list[S]:
        """Keep the approvals that count: one for each seat, from people who may still decide and proved enough."""
        return list(self._seats(signatures).values())

    def signature_for(self, user: User, counted: Collection[S]) -> S | None:
        """Find the approval that has filled this decider's seat: their own, their deputy's or their principal's."""
        if own := next((signature for signature in counted if signature.user_id == user.pk), None):
            return own
        seats = self._seats(counted)
        if self.deciders(seats).filter(pk=user.pk).exists():
            return None
        principals = Delegation.objects.in_force().filter(deputy=user).values_list("principal", flat=True)
        return next((seats[seat] for seat in (user.pk, *principals) if seat in seats), None)

    def yet_to_sign(self, counted: Collection[Signature]) -> QuerySet[User]:
        """List who may still sign. If a policy change made the signatures enough, any decider must confirm."""
        if len(counted) >= self.quorum:
            return self.deciders()
        return self.deciders(self._seats(counted)).exclude(pk__in=[signature.user_id for signature in counted])

    def waits_for_others(self, user: User, counted: Collection[Signature]) -> Signature | None:
        """Return the approval that has filled their seat, if the quorum still lacks others."""
        return self.signature_for(user, counted) if 0 < len(counted) < self.quorum else None

    def shortfall(self) -> str | None:
        available = self.members().count()
        if available >= self.quorum:
            return None
        needed = "1 approval" if self.quorum == 1 else f"{self.quorum} approvals"
        able = {0: "nobody", 1: "only 1 person"}.get(available, f"only {available} people")
        places = [
            text for text, named in ((self._teams_text(), self.teams), (self._groups_text(), self.groups)) if named
        ]
        remedy = f"add approvers to {' and '.join(places)}" if places else "give more people the approver role"
        own = " Nobody approves their own work, unless solo is on." if self.interested else ""
        return f"This needs {needed}, and {able} may decide it.{own} An admin can {remedy}."

    def _approvers(self) -> QuerySet[User]:
        """Return those who meet every requirement but that of groups, which is all that a deputy borrows."""
        people = User.objects.with_role("approver").exclude(username__in=self.interested)
        return in_all(people, self.teams).order_by("username")

    def _seats(self, signatures: Iterable[S]) -> dict[int, S]:
        """Return the approvals that count, by the id of the member whose seat each fills."""
        given = [each for each in signatures if each.decision == Signature.Choice.APPROVE]
        if not given:
            return {}
        members = set(self.members().values_list("pk", flat=True))
        approvers = set(self._approvers().values_list("pk", flat=True)) if self.groups else members
        seats: dict[int, S] = {}
        for signature in given:
            signer = signature.user_id
            seat = signer if signer in members else signature.on_behalf_of_id
            is_first = all(other.user_id != signer for other in seats.values())
            if seat and seat in members and signer in approvers and is_first and proves(signature.proof, self.proof):
                seats.setdefault(seat, signature)
        return seats

    def _groups_text(self) -> str:
        return _named("group", self.groups)

    def _teams_text(self) -> str:
        return _named("team", sorted(team.name if team else "(removed)" for team in self.teams))


def _named(noun: str, names: Sequence[str]) -> str:
    return f"the {noun}{'' if len(names) == 1 else 's'} {' and '.join(names)}"


def already_signed(user: User, signature: Signature) -> str:
    """Write the sentence for someone whose seat `signature` has filled."""
    if signature.user_id == user.pk:
        return "You have already approved this."
    return f"{signature.user} has already approved this, and an approver and their deputy count once."


def panel_of(request: ApprovalRequest, verdict: Json | None = None) -> Panel:
    run = request.hold.run
    return Panel.of(verdict or request.verdict, [run.submitter], teams_of(run))


def deciders(request: ApprovalRequest) -> QuerySet[User]:
    return panel_of(request).deciders()


def signatures(request: ApprovalRequest) -> list[Decision]:
    """List the approvals that count towards the proposal's quorum."""
    same_set = request.decisions.filter(digest=request.digest, grant_digest=request.grant_digest)
    return panel_of(request).count(same_set.select_related("user"))


def yet_to_sign(request: ApprovalRequest) -> QuerySet[User]:
    return panel_of(request).yet_to_sign(signatures(request))


def shortfall(request: ApprovalRequest) -> str | None:
    """Return a sentence if too few people may decide it."""
    return panel_of(request).shortfall()


def waiting_for(user: User) -> QuerySet[ApprovalRequest]:
    """List the open requests that this person is `yet_to_sign`, oldest first."""
    if not user.has_role("approver"):
        return ApprovalRequest.objects.none()
    requests = usable(ApprovalRequest.objects.filter(hold__state=HoldState.OPEN), user).select_related("hold__run")
    if not Installation.get().solo:
        requests = requests.exclude(hold__run__submitter=user.username)
    groups = set(user.groups.values_list("name", flat=True))
    given = Decision.objects.filter(
        request__in=requests, digest=F("request__digest"), grant_digest=F("request__grant_digest")
    )
    proofs = defaultdict[UUID, dict[int, str]](dict)
    for pk, signer, proof in given.values_list("request", "user", "proof"):
        proofs[pk][signer] = proof
    is_deputy = Delegation.objects.in_force().filter(deputy=user).exists()
    signed_for = set(given.filter(on_behalf_of=user).values_list("request", flat=True))

    def is_asked(pk: UUID) -> bool:
        return user in yet_to_sign(ApprovalRequest.objects.get(pk=pk))

    def waits(pk: UUID, verdict: Json) -> bool:
        if not groups.issuperset(verdict["groups"]):
            return is_deputy and is_asked(pk)
        if pk in signed_for:
            return is_asked(pk)
        if user.pk not in proofs[pk] or not proves(proofs[pk][user.pk], verdict["proof"]):
            return True
        # So many have signed an open request only after a change of policy or of people, so this query is rare.
        return len(proofs[pk]) >= verdict["quorum"] and is_asked(pk)

    others = [pk for pk, verdict in requests.values_list("pk", "verdict") if not waits(pk, verdict)]
    return requests.exclude(pk__in=others).order_by("hold__opened_at")
