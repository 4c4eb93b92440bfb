"""The steps of a build: pulling what is new from source blocks, and making the case set."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from botocore.exceptions import BotoCoreError

from evalclimb.blocks.resolve import load_block
from evalclimb.blocks.source import Source, installed_sources
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError, ServiceError, TransientError
from evalclimb.ground.base.figures import counted, fenced
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.project import Project
from evalclimb.stages.cases.audit import BuildResult, cautions, describe
from evalclimb.stages.cases.builder import build_case_set
from evalclimb.stages.cases.traffic import fresh_inputs
from evalclimb.stages.cases.watermark import Receipt, advance_watermark, load_watermark, spool
from evalclimb.stages.climb.preflight import require_traffic
from evalclimb.tasks.artifacts import publish
from evalclimb.tasks.step import step

log = logging.getLogger("evalclimb")


@step
async def gather_cases(project: Project, pulled: Mapping[int, Sequence[str]]) -> BuildResult:
    result, is_new = build_case_set(project, pulled)
    if is_new:
        text = "\n".join(describe(result) + cautions(result))
        await publish(project, counted(result.cases, "case"), fenced(text))
    if left_out := len(result.skipped) + len(result.set_aside):
        log.warning(
            "Skipped or set aside %s; `evalclimb build` lists them.", counted(left_out, "record")
        )
    return result


async def gather_traffic(project: Project) -> list[Case]:
    """Returns a confirmation's inputs. A block's watermark stays, since these are not cases."""
    require_traffic(project)
    sources = enumerate(project.spec.confirm.traffic)
    pulls = {position: await pull(project, source) for position, source in sources if source.block}
    return fresh_inputs(project, {position: pulled.files for position, pulled in pulls.items()})


@dataclass(frozen=True)
class Pulled:
    """New records, in a private folder that goes away with this object."""

    project: Project
    folder: TemporaryDirectory[str]
    receipts: list[Receipt]

    @property
    def files(self) -> list[str]:
        return sorted(str(path) for path in Path(self.folder.name).rglob("*") if path.is_file())

    async def commit(self) -> None:
        """Advances the watermark. Call it only once the cases are stored."""
        advance_watermark(self.project, self.receipts)
        self.folder.cleanup()


async def pull(project: Project, source: SourceSpec) -> Pulled:
    assert source.block
    installed_sources()  # a block can be loaded once its class is imported
    place = f"{project.path}: cases: block {source.block!r}"
    block = await load_block(Source, source.block, f"{project.path}: cases")  # type: ignore[type-abstract]
    task = _pull.with_options(task_run_name=f"pull {source.block}")
    try:
        # A corrected column name reads the source again, from its start.
        return await task(project, block, fingerprint(source))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (TransientError, OSError, BotoCoreError) as error:
        raise ServiceError(f"{place}: {error}") from None


@step
async def _pull(project: Project, block: Source, source: str) -> Pulled:
    folder = TemporaryDirectory(prefix="evalclimb-pull-")
    watermark = load_watermark(project, source)
    receipts = await asyncio.to_thread(
        lambda: spool(block.read(watermark), watermark, source, Path(folder.name))
    )
    return Pulled(project, folder, receipts)
