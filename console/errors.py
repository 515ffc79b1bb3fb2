from engine.core.errors import PlanpinError


class Forbidden(PlanpinError):
    """This person may not do that. HTTP 403."""


class NeedsProof(Forbidden):
    """This person may do that only after proving who they are more strongly."""

    def __init__(self, proof: str) -> None:
        self.proof = proof
        how = "with a second factor " if proof == "second_factor" else ""
        super().__init__(
            f"Policy asks you to sign in to the console {how}before you approve this. Nothing was decided."
        )
