from engine.core.errors import PlanpinError


class Forbidden(PlanpinError):
    """It is not this person's to do. HTTP 403."""


class NeedsProof(Forbidden):
    """It would be theirs to do, had they shown who they are more strongly."""

    def __init__(self, proof: str) -> None:
        self.proof = proof
        how = "with a second factor " if proof == "second_factor" else ""
        super().__init__(
            f"Policy asks you to sign in to the console {how}before you approve this. Nothing was decided."
        )
