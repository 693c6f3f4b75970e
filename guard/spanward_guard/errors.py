"""What the guard raises, and how a tool says no."""


class Aborted(Exception):  # noqa: N818
    """The run may not go on. `rule` is the gateway's, or `unavailable` if it could not be asked."""

    def __init__(self, rule: str, limit: float = 0, observed: float = 0, message: str = "") -> None:
        self.rule, self.limit, self.observed, self.message = rule, limit, observed, message
        self.args = (rule, limit, observed, message)  # what pickle and copy rebuild it from

    def __str__(self) -> str:
        return self.message or self.rule


class Denied(Exception):  # noqa: N818
    """The tool needs a person's approval, and did not get it."""


class Refused(Exception):  # noqa: N818
    """A tool raises this, or a subclass, to say no. It promises that the call changed nothing."""


class Escalated(Exception):  # noqa: N818
    """The guard cannot go on safely, and has left the matter to a person."""


class IdentityError(Exception):
    """The call cannot be made as the user, so it is not made. `claims` is Entra's challenge, if it sent one."""

    def __init__(self, message: str, claims: str | None = None) -> None:
        super().__init__(message)
        self.claims = claims


class NoRunError(RuntimeError):
    """A tool that writes was called with no run open, so nothing could undo it."""


class JournalError(Exception):
    """The journal cannot be used, or the run is not this process's to write."""


def needs_extra(feature: str, extra: str) -> str:
    return f"{feature} needs an extra: pip install 'spanward-guard[{extra}]'"


def family_of(error: BaseException) -> list[BaseException]:
    """The error first, and then all that its traceback may show: its causes, and the members of a group."""
    family = [error]
    for one in family:
        grouped = getattr(one, "exceptions", ())
        for relative in (one.__cause__, one.__context__, *(grouped if isinstance(grouped, tuple) else ())):
            if isinstance(relative, BaseException) and not any(relative is known for known in family):
                family.append(relative)
    return family
