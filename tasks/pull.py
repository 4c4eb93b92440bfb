"""Pulls what is new from a source block."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from botocore.exceptions import BotoCoreError

from evalclimb.blocks.resolve import load_block
from evalclimb.blocks.source import Source, installed_sources
from evalclimb.errors import InputError, ServiceError, TransientError
from evalclimb.frozen import fingerprint
from evalclimb.monitor.watermark import RECEIPTS, Receipt, load_watermark, spool
from evalclimb.project import Project
from evalclimb.spec.cases import SourceSpec
from evalclimb.store.store import Store
from evalclimb.tasks.step import step


@dataclass(frozen=True)
class Pulled:
    """New records, in a private folder that goes away with this object."""

    store: Store
    folder: TemporaryDirectory[str]
    receipts: list[Receipt]

    @property
    def files(self) -> list[str]:
        return sorted(str(path) for path in Path(self.folder.name).rglob("*") if path.is_file())

    async def commit(self) -> None:
        """Advances the watermark. Call it only once the cases are stored."""
        if self.receipts:
            self.store.append(RECEIPTS, self.receipts, self.receipts[0].source)
        self.folder.cleanup()


async def pull(project: Project, source: SourceSpec) -> Pulled:
    assert source.block
    installed_sources()  # a block can be loaded once its class is imported
    place = f"{project.path}: cases: block {source.block!r}"
    block = await load_block(Source, source.block, f"{project.path}: cases")  # type: ignore[type-abstract]
    task = _pull.with_options(task_run_name=f"pull {source.block}")
    try:
        # A corrected column name reads the source again, from its start.
        return await task(project.store, block, fingerprint(source))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (TransientError, OSError, BotoCoreError) as error:
        raise ServiceError(f"{place}: {error}") from None


@step
async def _pull(store: Store, block: Source, source: str) -> Pulled:
    folder = TemporaryDirectory(prefix="evalclimb-pull-")
    watermark = load_watermark(store, source)
    receipts = await asyncio.to_thread(
        lambda: spool(block.read(watermark), watermark, source, Path(folder.name))
    )
    return Pulled(store, folder, receipts)
