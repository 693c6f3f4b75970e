"""What the guard raises."""


class Aborted(Exception):  # noqa: N818
    """The run may not go on. `rule` is the gateway's, or `unavailable` if it could not be asked."""

    def __init__(self, rule: str, limit: float = 0, observed: float = 0, message: str = "") -> None:
        self.rule, self.limit, self.observed, self.message = rule, limit, observed, message
        self.args = (rule, limit, observed, message)  # what pickle and copy rebuild it from

    def __str__(self) -> str:
        return self.message or self.rule
