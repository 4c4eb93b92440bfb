"""The Prefect automations that tell the `notify` blocks of a night that cannot speak for itself."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice, pairwise
from uuid import UUID
from zoneinfo import ZoneInfo

from cronsim import CronSim
from httpx import HTTPError
from prefect import get_client
from prefect.blocks.abstract import NotificationBlock
from prefect.events import emit_event
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.runtime import flow_run

from evalclimb.blocks.resolve import load_block
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import fingerprint, now
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.service import NightlySpec
from evalclimb.presentation.summaries import inert
from evalclimb.stages.monitor.pins import nightly_spec
from evalclimb.tasks.artifacts import links_of

log = logging.getLogger("evalclimb")

FLOW_RUN = "prefect.flow-run"
UNLOADABLE = "evalclimb.eval.unloadable"
SILENCE = timedelta(minutes=15)  # a running flow sends a heartbeat every 3 minutes
GRACE = timedelta(hours=1)
_TIMES_AHEAD = 1500  # so many leap days still fit in a date


async def watch_nights(eval_file: EvalFile) -> None:
    """Brings the eval's automations up to date. A server that refuses them stops no night."""
    try:
        await _update(eval_file)
    except HTTPError as error:
        log.warning(
            "Nobody will hear of a night that dies. Prefect refused the automations: %s", error
        )


async def _update(eval_file: EvalFile) -> None:
    """An automation that is unchanged is left alone, so that it keeps its clock."""
    name, blocks = eval_file.spec.name, await _notify_blocks(eval_file)
    async with get_client() as client:
        deployed = await client.read_deployment_by_name(f"nightly/{name}")
        owner = f"evalclimb.{deployed.id}"
        page = (await links_of(eval_file, None)).url(f"/deployments/deployment/{deployed.id}")
        version = fingerprint(
            nightly_spec(eval_file.spec).model_dump(mode="json"), list(map(str, blocks)), page
        )
        made = _automations(eval_file, deployed.id, blocks, page) if blocks else ()
        wanted = {automation.name: automation for automation in made}
        for stored in await client.read_automations():
            if {owner, version} <= set(stored.tags) and stored.name in wanted:
                del wanted[stored.name]
            elif owner in stored.tags:
                await client.delete_automation(stored.id)
        for automation in wanted.values():
            await client.create_automation(automation.model_copy(update={"tags": [owner, version]}))


def report_unloadable() -> None:
    """Without its eval file, the running night does not know whom to notify."""
    emit_event(UNLOADABLE, {"prefect.resource.id": f"{FLOW_RUN}.{flow_run.id}"})


async def _notify_blocks(eval_file: EvalFile) -> list[UUID]:
    spec, found = nightly_spec(eval_file.spec), []
    for target in spec.notify if "inconclusive" in spec.notify_on else ():
        try:
            block = await load_block(NotificationBlock, target.block, "nightly.notify")  # type: ignore[type-abstract]
        except InputError as error:
            log.warning(
                "%s Then start this command again, so that it is also told of a crash.", error
            )
            continue
        name, kind = target.block.rpartition("/")[2], block.get_block_type_slug()
        async with get_client() as client:
            found.append((await client.read_block_document_by_name(name, kind)).id)
    return found


def _automations(
    eval_file: EvalFile, deployed: UUID, blocks: list[UUID], page: str | None
) -> Iterator[AutomationCore]:
    name, spec = eval_file.spec.name, nightly_spec(eval_file.spec)
    of_nights = ResourceSpecification({"prefect.resource.id": f"prefect.deployment.{deployed}"})

    def automation(title: str, advice: str, trigger: EventTrigger) -> AutomationCore:
        subject = f"{{% raw %}}{inert(name)}: {title}{{% endraw %}}"  # no eval's name holds a %
        body = f"{advice}\n\nIn Prefect: {page}" if page else advice
        return AutomationCore(
            name=f"{name}: {title}",
            description="evalclimb keeps this in step with `nightly` in the eval file.",
            trigger=trigger.model_copy(update={"match_related": of_nights}),
            actions=[
                SendNotification(block_document_id=block, subject=subject, body=body)
                for block in blocks
            ],
        )

    yield automation(
        "a night ended with no result",
        "It was killed or cancelled, or its eval file or a block could not be loaded. Its flow "
        "run in Prefect says which. To go on, run the nightly deployment with resume on.",
        EventTrigger(expect={f"{FLOW_RUN}.Crashed", f"{FLOW_RUN}.Cancelled", UNLOADABLE}),
    )
    yield automation(
        "a night is not running",
        f"It was due or under way, and has given no sign of life for {SILENCE.seconds // 60} "
        "minutes. Check the machine that runs `evalclimb serve` or the pool's worker.",
        EventTrigger(
            after={f"{FLOW_RUN}.Late", f"{FLOW_RUN}.heartbeat"},
            expect={f"{FLOW_RUN}.*"},
            for_each={"prefect.resource.id"},
            posture=Posture.Proactive,
            within=SILENCE,
        ),
    )
    if spec.cron:
        yield automation(
            "a night never ran",
            "None has started since the last one was due. Check that `evalclimb serve` or the "
            "pool's worker is running, and that the schedule is not paused.",
            EventTrigger(
                after={f"{FLOW_RUN}.Running"},
                expect={f"{FLOW_RUN}.Running"},
                posture=Posture.Proactive,
                within=_longest_wait(spec) + GRACE,
            ),
        )


def _longest_wait(spec: NightlySpec) -> timedelta:
    """Returns the longest time between two nights, such as a weekend, and a change of clocks."""
    due = islice(CronSim(spec.cron or "", now().astimezone(ZoneInfo(spec.timezone))), _TIMES_AHEAD)
    gaps = (later.timestamp() - earlier.timestamp() for earlier, later in pairwise(due))
    return timedelta(seconds=max(gaps, default=0))
