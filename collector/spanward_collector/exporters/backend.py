"""The base class of the backends in `backends/`."""

from abc import abstractmethod
from typing import ClassVar

from spanward_collector.exporters.base import Exporter
from spanward_collector.exporters.batching import BatchLimit
from spanward_processors.base.settings import Settings
from spanward_processors.otlp.signals import Signal


class Backend(Settings):
    """A workspace's section for one kind of backend. Its fields are that section's keys in the policy."""

    key: ClassVar[str]
    """Required: the name of the section, such as `otlp` in `workspaces.hot.otlp`."""
    description: ClassVar[str]
    """Required: the section's text in the policy's reference."""
    signals: ClassVar[frozenset[Signal]] = frozenset(Signal)

    @classmethod
    def __pydantic_init_subclass__(cls, **_: object) -> None:
        if missing := [name for name in ("key", "description") if not hasattr(cls, name)]:
            raise TypeError(f"the backend {cls.__name__} needs the class variable {missing[0]!r}")

    @property
    def identity(self) -> str:
        """Equal for two sections that name the same backend. It may hold secrets, and is never shown."""
        return self.address()

    @abstractmethod
    def address(self, destination: str = "") -> str:
        """Where the data goes, without secrets. It is shown to operators."""

    def batch_limit(self) -> BatchLimit:
        return BatchLimit(4_000_000, 10)

    @abstractmethod
    def exporter(self) -> Exporter:
        """Import slow libraries here, because every command loads the policy."""
