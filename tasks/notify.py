"""Tells people and automations what a night found. Failing to do so changes no verdict."""

import logging
from dataclasses import replace

from prefect.blocks.abstract import NotificationBlock
from prefect.events import emit_event
from prefect.runtime import flow_run

from evalclimb.blocks.resolve import load_block
from evalclimb.engine.context.run_context import RunContext
from evalclimb.ground.base.errors import InputError, TransientError
from evalclimb.presentation.summaries import notification
from evalclimb.stages.monitor.night import NightResult
from evalclimb.stages.monitor.pins import nightly_spec
from evalclimb.tasks.artifacts import links_of, prefect_reader
from evalclimb.tasks.step import step

log = logging.getLogger("evalclimb")

SENDING_TRIES = 3


async def announce(context: RunContext, night: NightResult) -> None:
    name, spec = context.spec.name, nightly_spec(context.spec)
    night = night.model_copy(update={"errors": {}})  # they may quote a case
    for finding in night.findings:
        emit_event(
            f"evalclimb.night.{finding}",
            {"prefect.resource.id": f"evalclimb.eval.{name}", "prefect.resource.name": name},
            payload=night.model_dump(mode="json"),
        )
    if not (spec.notify and night.findings.keys() & set(spec.notify_on)):
        return
    reader = replace(prefect_reader(context.eval_file), eval_file=context.eval_file.path.name)
    links = await links_of(context.eval_file, night.run)
    subject, body = notification(context.eval_file, night, reader, links, flow_run.id)
    for target in spec.notify:
        send = _notify.named(f"notify {target.block}").with_options(retries=SENDING_TRIES - 1)
        try:
            await send(target.block, subject, body)
        except (InputError, TransientError) as error:
            log.warning("Nobody was notified through %r. %s", target.block, error)


@step("notify")
async def _notify(name: str, subject: str, body: str) -> None:
    block = await load_block(NotificationBlock, name, "nightly.notify")  # type: ignore[type-abstract]
    try:
        with block.raise_on_failure():
            await block.notify(body, subject)
    except Exception as error:
        # Any block may raise anything, and its message may quote a webhook's secret address.
        raise TransientError(f"Sending failed with {type(error).__name__}.") from None
