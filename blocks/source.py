"""The base of every source of cases that a team sets up in the Prefect UI."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from importlib.metadata import entry_points

from prefect.blocks.core import Block

from evalclimb.ground.base.errors import InputError
from evalclimb.stages.cases.watermark import Record, Watermark

ENTRY_POINTS = "evalclimb.sources"


class Source(Block, ABC):
    """A place where transcripts or tickets keep arriving."""

    @abstractmethod
    def read(self, watermark: Watermark) -> Iterable[Record]:
        """Yields at least every record whose key is not in the watermark.

        Known keys are skipped, so the watermark only saves work: when in doubt, yield.
        """


def installed_sources() -> list[type[Source]]:
    """The source classes that installed packages name as entry points, ours included."""
    sources = []
    for entry in entry_points(group=ENTRY_POINTS):
        place = f"The entry point `{entry.name} = {entry.value}` in {ENTRY_POINTS}"
        try:
            source = entry.load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"{place} cannot be loaded: {error}. Fix its package.") from None
        if not (isinstance(source, type) and issubclass(source, Source)):
            raise InputError(f"{place} must name a subclass of evalclimb.blocks.Source.")
        sources.append(source)
    return sources
