"""The steps of a build: reading each source, and making the case set."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from botocore.exceptions import BotoCoreError

from evalclimb.blocks.resolve import load_block
from evalclimb.blocks.source import Source, installed_sources
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.criteria import remember_wordings
from evalclimb.engine.trials.judge_app import judge_app
from evalclimb.ground.base.errors import InputError, ServiceError, TransientError, quoting_no_case
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.base.scratch import scratch_root
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.judge_app import judge_eval
from evalclimb.presentation import steps
from evalclimb.stages.cases.audit import BuildResult
from evalclimb.stages.cases.builder import Sources, build_case_set
from evalclimb.stages.cases.labelled import store_labels
from evalclimb.stages.cases.traffic import Traffic, fresh_inputs
from evalclimb.stages.cases.watermark import Receipt, advance_watermark, load_watermark, spool
from evalclimb.stages.climb.preflight import require_traffic
from evalclimb.tasks.publisher import publish
from evalclimb.tasks.step import StepResult, step

log = logging.getLogger("evalclimb")


class Intake(NamedTuple):
    """A build's sources, and what its blocks have delivered so far."""

    sources: Sources
    pulls: tuple["Pulled", ...] = ()


@step("find the sources")
async def find_sources(
    context: RunContext, after: StepResult[object] | None = None
) -> StepResult[Intake]:
    """Lists the sources' files, and learns whether any has changed since the last build."""
    remember_wordings(context.history, context.spec.graders)
    with quoting_no_case():
        return StepResult(Intake(Sources(context.eval_file, context.history)))


def source_name(number: int, source: SourceSpec) -> str:
    """Returns a node's label. It leaves out the rest of an address, which may hold a secret."""
    return (
        f"source {number}: {source.block or PurePath((source.path or '').partition('?')[0]).name}"
    )


@step("read a source")
async def read_source(
    context: RunContext, intake: StepResult[Intake], position: int
) -> StepResult[Intake]:
    """Pulls a block's new records, or reads files if anything has changed. It stores nothing."""
    sources, pulls = intake.value
    source = context.spec.cases[position]
    if source.block:
        pulled = await pull(context, source)
        sources.add_pulled(position, pulled.files)
        pulls += (pulled,)
        if earlier := sources.pulls_to_repeat(position):
            repeated = await pull(context, source, earlier)
            sources.add_repeated(position, repeated.files)
    account = None if sources.are_built else sources.read(position)[1]
    publish(steps.source(context.store, position + 1, len(sources.files[position]), account))
    return StepResult(Intake(sources, pulls))


@step("case set")
async def gather_cases(intake: StepResult[Intake]) -> StepResult[BuildResult]:
    sources = intake.value.sources
    result = build_case_set(sources)
    publish(steps.case_set(sources.history.store, result))
    if left_out := len(result.skipped) + len(result.set_aside):
        log.warning(
            "Skipped or set aside %s; `evalclimb build` lists them.", counted(left_out, "record")
        )
    return StepResult(result)


@step("labelled outputs")
async def gather_labels(
    context: RunContext, after: StepResult[object], judge: str
) -> StepResult[RunContext]:
    """Returns the eval on which this criterion's judge is climbed, once its cases are stored."""
    app = judge_app(context.eval_file, judge)
    app = app.model_copy(update={"labelled": store_labels(context.eval_file, context.history, app)})
    return StepResult(context.with_spec(judge_eval(context.spec, app)))


async def gather_traffic(context: RunContext) -> Traffic:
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

    def commit(self, pulled_at: datetime) -> None:
        """Advances the watermark. Call it only once the cases are stored."""
        advance_watermark(self.context.history, self.receipts, pulled_at)
        self.folder.cleanup()


async def pull(
    context: RunContext, source: SourceSpec, repeat: Collection[datetime] = ()
) -> Pulled:
    """Takes the block's new records, and again those of the pulls to `repeat`."""
    assert source.block
    installed_sources()  # a block can be loaded once its class is imported
    place = f"{context.eval_file.path}: cases: block {source.block!r}"
    with quoting_no_case():
        block = await load_block(Source, source.block, f"{context.eval_file.path}: cases")  # type: ignore[type-abstract]
    task = _pull.named(f"pull {source.block}")
    try:
        # A corrected column name reads the source again, from its start.
        return await task(context, block, fingerprint(source), repeat)
    except (InputError, TransientError, OSError, BotoCoreError) as error:
        kind = InputError if isinstance(error, InputError) else ServiceError
        failed = kind(f"{place}: {error}")
        failed.summary = f"{place} could not be read. `evalclimb doctor` says why."
        raise failed from None


@step("pull")
async def _pull(
    context: RunContext, block: Source, source: str, repeat: Collection[datetime]
) -> Pulled:
    folder = TemporaryDirectory(dir=scratch_root())
    watermark = load_watermark(context.history, source, repeat)
    receipts = await asyncio.to_thread(
        lambda: spool(block.read(watermark), watermark, source, Path(folder.name))
    )
    return Pulled(context, folder, receipts)
