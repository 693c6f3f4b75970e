"""What every reader of tables gives."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from spanward_processors.scrubbing.syntax import Node

Row = Sequence[Node | None]


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Iterable[Row]
    """They are read only if a heading matters."""
    name: str = ""
    is_doubtful: bool = False
    """It may be a mere list of words, so a cell goes only if it also looks like what its heading says."""
    quote: str = ""
    """What a marker needs round it to stand in for a number."""


class Reader(NamedTuple):
    trigger: str
    """For Hyperscan."""
    read: Callable[[str, int, int, int], Iterator[Table]]
    """Takes the text, the hit before this one, this hit and the next one."""
