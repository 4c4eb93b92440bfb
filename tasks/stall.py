"""The step that follows a stall: no edit, only a sorting of what still fails."""

import random
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import cast

from evalclimb.engine.dataset.case_sets import flag_cases
from evalclimb.engine.models.model import Prompt
from evalclimb.engine.models.pool import work_through
from evalclimb.engine.models.session import open_models
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.errors import BudgetError, CallError, TransientError
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.stages.climb.proposers import stall
from evalclimb.stages.climb.proposers.choose import evidence_chars, proposer_model
from evalclimb.stages.climb.proposers.evidence import Evidence, train_evidence
from evalclimb.stages.climb.proposers.stall import Cause, StallAnalysis
from evalclimb.tasks.step import step

MOST_ASKED = 40
CASES_PER_BUDGET = 4  # one case may take this fraction of a proposer's evidence_chars


async def analyse_stall(
    run: LoadedRun, incumbent: str, name: str, fold: Collection[str] = ()
) -> StallAnalysis:
    """Saves the analysis under `name`, and sends suspect cases to the review queue."""
    answers: dict[str, Cause] = {}  # outlives a retry, so no call is paid for twice
    return run.result(StallAnalysis, name) or await _sort(run, incumbent, name, fold, answers)


@step("sort failures")
async def _sort(
    run: LoadedRun, incumbent: str, name: str, fold: Collection[str], answers: dict[str, Cause]
) -> StallAnalysis:
    evidence = train_evidence(run, incumbent, fold)
    causes = stall.sort_by_code(evidence, run.spec.app.labels)
    # The model may blame the grader, so it is shown only trials that were graded.
    steady = [
        Evidence(it.case, it.graded) for it in evidence if causes.get(it.case.id) == "unsorted"
    ]
    spec = proposer_model(run.context)
    if spec and steady:
        files = run.variants[incumbent].files
        limit = evidence_chars(run.spec.climb, spec) // CASES_PER_BUDGET
        asked = random.Random(run.spec.seed).sample(steady, min(len(steady), MOST_ASKED))
        ask_about = partial(stall.question, files, limit=limit, sees=not spec.is_local)
        questions = {item.case.id: ask_about(item.example()) for item in asked}
        await _ask(run, spec, questions, answers)
    causes |= answers
    suspects = {
        case_id: f"A climb stalled on this case. Likely cause: {cause.replace('_', ' ')}."
        for case_id, cause in causes.items()
        if cause in stall.SUSPECT
    }
    flag_cases(run.store, suspects)
    why_unsorted = "To have them sorted by cause, name a model as the proposer."
    if spec:
        why_unsorted = f"{spec.model}, which was shown at most {MOST_ASKED}, named no cause."
    sorter = spec.model if spec and answers else None
    return run.save(stall.summarise(causes, sorter, why_unsorted), name)


async def _ask(
    run: LoadedRun, spec: ModelSpec, questions: Mapping[str, Prompt], answers: dict[str, Cause]
) -> None:
    """A case stays unsorted if its call fails for good, or the budget is spent."""
    waiting = [case_id for case_id in questions if case_id not in answers]

    async def ask(case_id: str) -> None:
        try:
            reply = await model.complete(questions[case_id])
        except TransientError:
            raise
        except CallError:
            return
        if reply.text in questions[case_id].labels:
            answers[case_id] = cast(Cause, reply.text)

    async with open_models(run.context) as models:
        model = models.get(spec, "proposer")
        with suppress(BudgetError):
            await work_through("Sorting the failures", waiting, ask, run.spec)
