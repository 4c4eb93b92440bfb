"""The step that follows a stall: no edit, only a sorting of what still fails."""

import asyncio
import random
from collections.abc import Mapping
from typing import cast

from evalclimb.errors import BudgetError, CallError, TransientError
from evalclimb.models.model import Prompt
from evalclimb.models.session import open_models
from evalclimb.project import RunRef
from evalclimb.proposers import stall
from evalclimb.proposers.choose import evidence_chars, proposer_model
from evalclimb.proposers.evidence import train_evidence
from evalclimb.proposers.stall import Cause, StallAnalysis
from evalclimb.review.queue import flag_cases
from evalclimb.spec.section import ModelSpec
from evalclimb.store.runs import load_result, load_variants, save_result
from evalclimb.tasks.step import step as retried
from evalclimb.trials.stored import run_cases

MOST_ASKED = 40
CASES_PER_BUDGET = 4  # one case may take this fraction of a proposer's evidence_chars


async def analyse_stall(ref: RunRef, incumbent: str, step: str) -> StallAnalysis:
    """Saves the analysis under `step`, and sends suspect cases to the review queue."""
    if saved := load_result(ref.store, ref.run, StallAnalysis, step):
        return saved
    answers: dict[str, Cause] = {}  # outlives a retry, so no call is paid for twice

    async def sort_failures() -> StallAnalysis:
        return await _sort(ref, incumbent, answers)

    analysis = await retried(sort_failures).with_options(task_run_name=step)()
    suspects = {
        case_id: f"A climb stalled on this case. Likely cause: {group.cause.replace('_', ' ')}."
        for group in analysis.causes
        if group.cause in stall.SUSPECT
        for case_id in group.cases
    }
    flag_cases(ref.store, suspects)
    save_result(ref.store, ref.run, analysis, step)
    return analysis


async def _sort(ref: RunRef, incumbent: str, answers: dict[str, Cause]) -> StallAnalysis:
    project = ref.project
    evidence = train_evidence(ref, run_cases(ref).values(), incumbent)
    causes = stall.sort_by_code(evidence, project.spec.app.labels)
    steady = [item for item in evidence if causes.get(item.case.id) == "unsorted"]
    spec = proposer_model(project)
    if spec and steady:
        files = load_variants(ref.store, ref.run)[incumbent].files
        limit = evidence_chars(project, spec) // CASES_PER_BUDGET
        asked = random.Random(project.spec.seed).sample(steady, min(len(steady), MOST_ASKED))
        questions = {item.case.id: stall.question(files, item.example(), limit) for item in asked}
        await _ask(ref, spec, questions, answers)
    return stall.summarise(causes | answers, spec.model if spec and answers else None)


async def _ask(
    ref: RunRef, spec: ModelSpec, questions: Mapping[str, Prompt], answers: dict[str, Cause]
) -> None:
    """A case stays unsorted if its call fails for good, or the budget is spent."""
    waiting = [case_id for case_id in questions if case_id not in answers]
    slots = asyncio.Semaphore(ref.project.spec.concurrency)
    async with open_models(ref) as models:
        model = models.get(spec, "proposer")

        async def ask(case_id: str) -> None:
            async with slots:
                reply = await model.complete(questions[case_id])
            if reply.text in questions[case_id].labels:
                answers[case_id] = cast(Cause, reply.text)

        errors = await asyncio.gather(*map(ask, waiting), return_exceptions=True)
    for error in filter(None, errors):
        if isinstance(error, TransientError) or not isinstance(error, CallError | BudgetError):
            raise error
