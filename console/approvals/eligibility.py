"""Who may decide, and whose signature counts. Always read from the database as it stands now."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self, TypeVar
from uuid import UUID

from django.db.models import F, QuerySet

from console.approvals.errors import Forbidden, NeedsProof
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Decision, Signature
from engine.core.data import Json
from engine.models import HoldState, Installation, PolicyRule

S = TypeVar("S", bound=Signature)


def proves(given: str, needed: str) -> bool:
    strength = PolicyRule.Proof.values.index
    return strength(given) >= strength(needed)


@dataclass(frozen=True)
class Panel:
    """The people whom a verdict asks for, less those whose own work it is."""

    quorum: int
    groups: tuple[str, ...]
    proof: str
    interested: frozenset[str]

    @classmethod
    def of(cls, verdict: Json, interested: Collection[str]) -> Self:
        barred = () if Installation.get().solo else interested
        return cls(max(1, verdict["quorum"]), tuple(verdict["groups"]), verdict["proof"], frozenset(barred))

    def members(self) -> QuerySet[User]:
        people = User.objects.with_role("approver").exclude(username__in=self.interested)
        for group in self.groups:
            people = people.filter(groups__name=group)
        return people.order_by("username")

    def why_not(self, user: User) -> str | None:
        """Why this person may not decide. It says nothing of whether the request is open or they have signed."""
        if self.members().filter(pk=user.pk).exists():
            return None
        if user.username in self.interested:
            return "Nobody decides on their own work. Someone else must approve it; you can cancel it."
        if not User.objects.with_role("approver").filter(pk=user.pk).exists():
            return "Only people with the approver role may decide."
        return f"Policy asks for approvers who are in {self._groups_text()}."

    def admit(self, user: User, proof: str | None = None) -> None:
        """Raises unless they may decide and, where a proof is given, it is strong enough to approve with."""
        if reason := self.why_not(user):
            raise Forbidden(reason)
        if proof and not proves(proof, self.proof):
            raise NeedsProof(self.proof)

    def count(self, signatures: Iterable[S]) -> list[S]:
        """The approvals that count now: one for each person who is still a member and proved enough."""
        members = set(self.members().values_list("pk", flat=True))
        counted: dict[int, S] = {}
        for signature in signatures:
            approves = signature.decision == Signature.Choice.APPROVE
            if approves and signature.user_id in members and proves(signature.proof, self.proof):
                counted.setdefault(signature.user_id, signature)
        return list(counted.values())

    def yet_to_sign(self, counted: Collection[Signature]) -> QuerySet[User]:
        """A change of policy grants nothing by itself: if it makes the signatures enough, any member must confirm."""
        signers = [signature.user_id for signature in counted] if len(counted) < self.quorum else []
        return self.members().exclude(pk__in=signers)

    def waits_for_others(self, user: User, counted: Collection[Signature]) -> bool:
        """They have signed, and can do no more."""
        return len(counted) < self.quorum and any(signature.user_id == user.pk for signature in counted)

    def shortfall(self) -> str | None:
        available = self.members().count()
        if available >= self.quorum:
            return None
        needed = "1 approval" if self.quorum == 1 else f"{self.quorum} approvals"
        able = {0: "nobody", 1: "only 1 person"}.get(available, f"only {available} people")
        remedy = f"add approvers to {self._groups_text()}" if self.groups else "give more people the approver role"
        own = " Nobody approves their own work, unless solo is on." if self.interested else ""
        return f"This needs {needed}, and {able} may decide it.{own} An admin can {remedy}."

    def _groups_text(self) -> str:
        return ("the group " if len(self.groups) == 1 else "the groups ") + " and ".join(self.groups)


def panel_of(request: ApprovalRequest) -> Panel:
    return Panel.of(request.verdict, [request.hold.run.submitter])


def deciders(request: ApprovalRequest) -> QuerySet[User]:
    return panel_of(request).members()


def signatures(request: ApprovalRequest) -> list[Decision]:
    """The approvals that count towards the proposal's quorum."""
    same_set = request.decisions.filter(digest=request.digest, grant_digest=request.grant_digest)
    return panel_of(request).count(same_set.select_related("user"))


def yet_to_sign(request: ApprovalRequest) -> QuerySet[User]:
    return panel_of(request).yet_to_sign(signatures(request))


def shortfall(request: ApprovalRequest) -> str | None:
    """A sentence if too few people may decide it."""
    return panel_of(request).shortfall()


def waiting_for(user: User) -> QuerySet[ApprovalRequest]:
    """The open requests that this person is `yet_to_sign`, oldest first."""
    if not user.has_role("approver"):
        return ApprovalRequest.objects.none()
    requests = ApprovalRequest.objects.filter(hold__state=HoldState.OPEN).select_related("hold__run")
    if not Installation.get().solo:
        requests = requests.exclude(hold__run__submitter=user.username)
    groups = set(user.groups.values_list("name", flat=True))
    given = Decision.objects.filter(
        request__in=requests, digest=F("request__digest"), grant_digest=F("request__grant_digest")
    )
    proofs = defaultdict[UUID, dict[int, str]](dict)
    for pk, signer, proof in given.values_list("request", "user", "proof"):
        proofs[pk][signer] = proof

    def waits(pk: UUID, verdict: Json) -> bool:
        if not groups.issuperset(verdict["groups"]):
            return False
        if user.pk not in proofs[pk] or not proves(proofs[pk][user.pk], verdict["proof"]):
            return True
        # So many have signed an open request only after a change of policy or of people, so this query is rare.
        return len(proofs[pk]) >= verdict["quorum"] and user in yet_to_sign(ApprovalRequest.objects.get(pk=pk))

    others = [pk for pk, verdict in requests.values_list("pk", "verdict") if not waits(pk, verdict)]
    return requests.exclude(pk__in=others).order_by("hold__opened_at")
