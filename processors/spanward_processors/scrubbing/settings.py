"""The `scrub` section of a policy."""

from spanward_processors.settings import Settings


class ScrubSettings(Settings):
    pass
