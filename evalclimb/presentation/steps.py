"""What Prefect is told about a flow run and each of its steps, in Markdown.

It is made of ids, figures and links only. `purge` cannot reach Prefect's database, so the text of
cases, answers, errors and patches stays in the store, where the report shows it.
"""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.score_table import ScoreTable
from evalclimb.ground.base.errors import (
    BudgetError,
    CheckFailedError,
    EvalclimbError,
    InconclusiveError,
    InputError,
    TransientError,
)
from evalclimb.ground.base.figures import counted, dollars, fenced, percent
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.store import Store
from evalclimb.presentation import climb as wording
from evalclimb.presentation.advice import Reader
from evalclimb.presentation.presenter import present
from evalclimb.presentation.validation import show_kappa
from evalclimb.stages.cases.audit import BuildResult, tally
from evalclimb.stages.cases.sources import Gatherer
from evalclimb.stages.climb.estimate import Plan
from evalclimb.stages.climb.proposers.stall import StallAnalysis
from evalclimb.stages.climb.rounds import Move, Round
from evalclimb.stages.climb.search import OpenRound
from evalclimb.stages.climb.state import Climb
from evalclimb.stages.validation.findings import ANSWERS, Validation

_CAUSES = {
    InputError: "There is a mistake in the eval file, in a source of cases, or in their code.",
    CheckFailedError: "A check failed.",
    InconclusiveError: "There was too little to give an answer.",
    TransientError: "A call failed, and may succeed later.",
    EvalclimbError: "A service could not be used.",
}
_MOVES: dict[Move, str] = {
    "improve": "tries to raise the score",
    "switch": "tries another model or effort",
    "repair": "tries to win back the score that another model or effort lost",
    "shorten": "tries to shorten the prompt or the answers",
}


def failure(error: Exception) -> str:
    """Returns what Prefect and a notification may say of an error."""
    if isinstance(error, BudgetError):
        return str(error)
    if isinstance(error, EvalclimbError) and error.summary:
        return error.summary
    known = (cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
    cause = next(known, f"It failed with {type(error).__name__}.")
    return (
        f"{cause} The full message may quote a case, so it is only in the output of the process "
        "that ran the flow: `evalclimb serve`, the worker or your command."
    )


class Page(NamedTuple):
    """One artifact."""

    heading: str
    blocks: Sequence[str] = ()

    def markdown(self, *more: str) -> str:
        return "\n\n".join([f"# {self.heading}", *filter(None, [*self.blocks, *more])])


def parquet(store: Store, partition: str, *tables: str) -> str:
    """Returns a block that says where a step's rows lie."""
    folders = "\n".join(f"{store.url}/{table}/{partition}" for table in tables)
    return f"## Data (Parquet files)\n\n{fenced(folders)}"


def command(eval_file: EvalFile, name: str, *arguments: str) -> str:
    return shlex.join(["evalclimb", name, str(eval_file.path), *arguments])


def under_way(*blocks: str, heading: str = "No result yet") -> Page:
    """Returns the summary of a flow run that has not ended. A killed one keeps it."""
    killed = (
        "This page changes as the run goes on. If the flow run has crashed, resume it: finished "
        "work is not paid for again."
    )
    return Page(heading, [*blocks, killed])


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) if lines[2:] else ""


def source(store: Store, number: int, files: int, read: Gatherer | None) -> Page:
    """`read` is None if the source did not have to be read."""
    where = parquet(store, "", "cases")
    if read is None:
        return Page(f"Source {number}: unchanged", [f"It has {counted(files, 'file')}.", where])
    rows = [
        ("New or read files", files),
        ("Formats", tally(read.formats) or "none"),
        ("Skipped records", len(read.skipped)),
        ("Redacted", read.redacted.total()),
    ]
    heading = f"Source {number}: {counted(read.formats.total(), 'conversation')}"
    return Page(heading, [table(["", "Count"], rows), where])


def case_set(store: Store, result: BuildResult) -> Page:
    heading = f"Case set {result.case_set}: {counted(result.cases, 'case')}"
    return Page(heading, [*case_counts(result), parquet(store, result.case_set, "cases")])


def case_counts(result: BuildResult) -> list[str]:
    rows = [
        ("Splits", tally(result.splits, keep_zeros=True)),
        ("Kinds", tally(result.kinds)),
        ("Duplicates", result.duplicates),
        ("Skipped or set aside", len(result.skipped) + len(result.set_aside)),
        ("With no expected answer", result.no_answer),
        ("Purged", result.purged),
    ]
    return [table(["", "Cases"], rows), "`evalclimb build` gives the details."]


def validation(run: LoadedRun, result: Validation) -> Page:
    heading = present(result, Reader("page", "validate")).title
    tables = ["results", *(["probes"] if result.criteria else [])]
    return Page(heading, [*validation_counts(result), parquet(run.store, run.id, *tables)])


def validation_counts(result: Validation) -> list[str]:
    known = [
        (ANSWERS[it.kind], "pass" if it.should_pass else "fail", it.graded, len(it.misgraded))
        for it in result.known_answers
    ]
    flips = sum(row.flips for row in result.criteria)
    kappas = ", ".join(show_kappa(it.agreement.kappa) for it in result.against_people)
    found = f"{counted(len(result.problems), 'problem')} and {counted(len(result.notes), 'note')}"
    return [
        table(["Known answers", "Should", "Graded", "Graded wrongly"], known),
        f"Verdicts that changed when graded twice: {flips}." if result.criteria else "",
        kappas and f"Agreement with people's labels (kappa): {kappas}.",
        f"Drift: {result.drift}." if result.drift else "",
        f"`evalclimb validate` lists the {found}." if result.problems or result.notes else "",
    ]


def trials(run: LoadedRun, heading: str, *blocks: str) -> Page:
    """Returns the page of a step that runs and grades trials."""
    return Page(heading, [*blocks, parquet(run.store, run.id, "trials", "grades")])


def scored(run: LoadedRun, label: str, scores: Sequence[Score]) -> Page:
    outcomes = Counter(score.outcome for score in scores)
    heading = f"Ran {counted(len(scores), 'trial')} ({label})"
    return trials(run, heading, table(["Outcome", "Trials"], outcomes.most_common()))


def proposal(run: LoadedRun, playing: OpenRound) -> Page:
    usable = [f"`{draft.variant}`" for draft in playing.contenders if draft.variant]
    refused = len(playing.contenders) - len(usable)
    return Page(
        f"Round {playing.number}: {counted(len(usable), 'draft')}",
        [
            f"This round {_MOVES[playing.move]}, starting from variant `{playing.parent}`.",
            f"Drafts: {', '.join(usable) or 'none'}. Refused before any trial: {refused}.",
            parquet(run.store, run.id, "drafts", "variants"),
        ],
    )


def screening(done: str, run: LoadedRun, climb: Climb, playing: OpenRound) -> Page:
    best, waiting, discarded = playing.screened
    fates = {"best draft": [best], "runner-up": waiting, "discarded": discarded}
    named = {name: fate for fate, names in fates.items() for name in names if name}
    return trials(run, f"Round {playing.number}: {done}", _scores(climb.train, named))


def measurement(split: str, run: LoadedRun, climb: Climb, playing: OpenRound) -> Page:
    named = {climb.reference: "to beat", playing.screened.finalist or climb.reference: "best draft"}
    scores = _scores(climb.train if split == "train" else climb.heldout, named)
    return trials(run, f"Round {playing.number}: the best draft on {split} cases", scores)


def _scores(scores: ScoreTable, roles: dict[str, str]) -> str:
    rows = [
        (
            f"`{name}`",
            role,
            percent(scores[name].mean()),
            scores[name].scored_cases,
            scores[name].attempted,
        )
        for name, role in roles.items()
        if scores[name].attempted
    ]
    shown = table(["Variant", "Role", "Score on its cases", "Cases", "Trials"], rows)
    return shown or "No trial was run in this step."


def decision(run: LoadedRun, played: Round) -> Page:
    heading = f"Round {played.number}: {wording.outcome(played)}"
    return Page(heading, [rounds([played]), parquet(run.store, run.id, "rounds")])


def rounds(played: Sequence[Round]) -> str:
    rows = [
        (
            it.number,
            wording.outcome(it),
            wording.moved(it.train),
            wording.moved(it.heldout),
            it.trials,
            dollars(it.cost_usd),
        )
        for it in played
    ]
    shown = table(["Round", "Outcome", "Train", "Held-out", "Trials", "Cost"], rows)
    return shown and f"{shown}\n\nChanges are in points, with 95% intervals."


def stall(run: LoadedRun, analysis: StallAnalysis) -> Page:
    causes = Counter({group.cause.replace("_", " "): len(group.cases) for group in analysis.causes})
    shown = table(["Cause", "Train cases"], causes.most_common())
    return Page("Why the climb stalled", [shown, parquet(run.store, run.id, "results")])


def spend_question(plan: Plan) -> str:
    least, most = plan.shortest_climb, plan.longest_climb
    caps = [
        *([dollars(plan.budget_usd)] if plan.budget_usd else []),
        *([f"{plan.budget_calls:,} calls"] if plan.budget_calls else []),
    ]
    return (
        f"**Start this climb?**\n\n- Calls: about {least.calls:,} to {most.calls:,}\n"
        f"- Cost: about {dollars(least.cost_usd)} to {dollars(most.cost_usd)}\n"
        f"- Hard cap: {' and '.join(caps) or 'none'}"
    )


def patch_question(run: LoadedRun, ruled: Round, link: str | None) -> str:
    """Returns a question that is short enough for a dialog."""
    write = command(run.eval_file, "report", run.id)
    where = (
        f"**[Read the patch]({link})** in the report." if link else f"To read it, run `{write}`."
    )
    return (
        f"**Keep round {ruled.number}'s change?** In points, train moved "
        f"{wording.moved(ruled.train)} and held-out {wording.moved(ruled.heldout)}.\n\n{where}"
    )
