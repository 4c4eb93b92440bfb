"""The steps that open a round: propose, and check the patch."""

import asyncio
from collections.abc import Collection, Sequence

from evalclimb.models.session import open_models
from evalclimb.project import RunRef
from evalclimb.proposers.brief import Goal, Proposer, Refused, Tried
from evalclimb.proposers.choose import choose_proposer, proposer_spec
from evalclimb.proposers.draft import DRAFTS, Draft
from evalclimb.proposers.drafting import Drafting, Offer, offer
from evalclimb.tasks.step import step
from evalclimb.variant import Patch


async def draft(
    ref: RunRef,
    round: int,
    incumbent: str,
    tried: Sequence[Tried],
    count: int,
    goal: Goal,
    rejected: Collection[str],
) -> list[Draft]:
    """Up to `count` different drafts; none if there is nothing to propose.

    Each is stored as soon as it is checked, so a resumed round asks only for those it lacks.
    """
    stored = {found.number for found in _stored(ref, round)}
    missing = [number for number in range(count) if number not in stored]
    if missing and ref.project.spec.app.editable:
        await _draft_all(Drafting.load(ref, round, incumbent, tried, goal, rejected), missing)
    distinct: dict[str | None, Draft] = {}
    for found in _stored(ref, round):
        distinct.setdefault(found.variant or found.refusal, found)
    return list(distinct.values())


def _stored(ref: RunRef, round_: int) -> list[Draft]:
    drafts = (found for found in ref.store.read(DRAFTS, ref.run) if found.round == round_)
    return sorted(drafts, key=lambda found: found.number)


async def _draft_all(drafting: Drafting, numbers: list[int]) -> None:
    project = drafting.ref.project
    async with open_models(drafting.ref) as models:
        proposer = choose_proposer(project, models, drafting.brief)
        if proposer_spec(project).python:  # in turn, since a user's function may keep state
            for number in numbers:
                await _draft_one(drafting, proposer, number, may_repair=False)
            return
        work = (_draft_one(drafting, proposer, number, may_repair=True) for number in numbers)
        errors = await asyncio.gather(*work, return_exceptions=True)
    for error in filter(None, errors):
        raise error


async def _draft_one(drafting: Drafting, proposer: Proposer, number: int, may_repair: bool) -> None:
    brief = drafting.brief.model_copy(update={"number": number})
    name = f"round {brief.round}"

    # The tasks close over their inputs, which Prefect would otherwise walk case by case.
    async def propose() -> Offer | None:
        return await offer(proposer, brief)

    async def check_the_patch(offered: Offer) -> Draft:
        return drafting.check(number, offered)

    check = step(check_the_patch).with_options(task_run_name=f"{name}: check the patch")
    offered = await step(propose).with_options(task_run_name=f"{name}: propose")()
    if offered is None:
        return
    checked = await check(offered)
    if may_repair and checked.refusal and not checked.withheld:
        patch = offered if isinstance(offered, Patch) else None
        brief = brief.model_copy(update={"repair": Refused(patch=patch, reason=checked.refusal)})
        offered = await step(propose).with_options(task_run_name=f"{name}: repair")()
        checked = await check(offered) if offered else checked
    drafting.ref.store.append(DRAFTS, [checked], drafting.ref.run)
