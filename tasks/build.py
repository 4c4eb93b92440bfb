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
from evalclimb.engine.context.run_context import RunContext
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError, ServiceError, TransientError
from evalclimb.ground.base.figures import counted, fenced
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.stages.cases.audit import BuildResult, cautions, describe
from evalclimb.stages.cases.builder import build_case_set
from evalclimb.stages.cases.traffic import fresh_inputs
from evalclimb.stages.cases.watermark import Receipt, advance_watermark, load_watermark, spool
from evalclimb.stages.climb.preflight import require_traffic
from evalclimb.tasks.artifacts import publish
from evalclimb.tasks.step import step

log = logging.getLogger("evalclimb")


@step
async def gather_cases(context: RunContext, pulled: Mapping[int, Sequence[str]]) -> BuildResult:
    result, is_new = build_case_set(context.eval_file, context.history, pulled)
    if is_new:
        text = "\n".join(describe(result) + cautions(result))
        await publish(context.spec, counted(result.cases, "case"), fenced(text))
    if left_out := len(result.skipped) + len(result.set_aside):
        log.warning(
            "Skipped or set aside %s; `evalclimb build` lists them.", counted(left_out, "record")
        )
    return result


async def gather_traffic(context: RunContext) -> list[Case]:
    """Returns a confirmation's inputs. A block's watermark stays, since these are not cases."""
    require_traffic(context.eval_file)
    sources = enumerate(context.spec.confirm.traffic)
    pulls = {position: await pull(context, source) for position, source in sources if source.block}
    return fresh_inputs(
        context.eval_file,
        context.history,
        {position: pulled.files for position, pulled in pulls.items()},
    )


@dataclass(frozen=True)
class Pulled:
    """New records, in a private folder that goes away with this object."""

    context: RunContext
    folder: TemporaryDirectory[str]
    receipts: list[Receipt]

    @property
    def files(self) -> list[str]:
        return sorted(str(path) for path in Path(self.folder.name).rglob("*") if path.is_file())

    async def commit(self) -> None:
        """Advances the watermark. Call it only once the cases are stored."""
        advance_watermark(self.context.history, self.receipts)
        self.folder.cleanup()


async def pull(context: RunContext, source: SourceSpec) -> Pulled:
    assert source.block
    installed_sources()  # a block can be loaded once its class is imported
    place = f"{context.eval_file.path}: cases: block {source.block!r}"
    block = await load_block(Source, source.block, f"{context.eval_file.path}: cases")  # type: ignore[type-abstract]
    task = _pull.with_options(task_run_name=f"pull {source.block}")
    try:
        # A corrected column name reads the source again, from its start.
        return await task(context, block, fingerprint(source))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (TransientError, OSError, BotoCoreError) as error:
        raise ServiceError(f"{place}: {error}") from None


@step
async def _pull(context: RunContext, block: Source, source: str) -> Pulled:
    folder = TemporaryDirectory(prefix="evalclimb-pull-")
    watermark = load_watermark(context.history, source)
    receipts = await asyncio.to_thread(
        lambda: spool(block.read(watermark), watermark, source, Path(folder.name))
    )
    return Pulled(context, folder, receipts)
