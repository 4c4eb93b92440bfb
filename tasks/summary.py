"""Sums a run up, for the store, the log and the Prefect UI."""

import logging
from collections.abc import Mapping, Sequence

from evalclimb.cases.case import Case
from evalclimb.figures import counted, dollars, percent, percent_range
from evalclimb.project import RunRef
from evalclimb.tasks.artifacts import fenced, publish
from evalclimb.tasks.runs import finish_run
from evalclimb.trials.summary import RunResult, example_errors, summarise
from evalclimb.trials.trial import Score

log = logging.getLogger("evalclimb")


async def conclude(ref: RunRef, cases: Mapping[str, Case], scores: Sequence[Score]) -> RunResult:
    result = summarise(ref, cases, scores)
    await finish_run(ref, result)
    if result.unscored:
        for name, error in example_errors(ref.store, ref.run, result.unscored).items():
            log.warning("%s, %s: %s", counted(result.unscored[name], "unscored trial"), name, error)
    await publish(f"{ref.project.spec.name} run", _markdown(result))
    return result


def _markdown(result: RunResult) -> str:
    rows = [
        f"| {name} | {percent(rate.score)} | {percent_range(rate.interval)} "
        f"| {rate.scored} of {rate.attempted} |"
        for name, rate in {"all": result, **result.splits}.items()
    ]
    unscored = ", ".join(f"{count} {name}" for name, count in result.unscored.items())
    return "\n".join(
        [
            f"## {'Inconclusive' if result.inconclusive else percent(result.score)}\n",
            "| Split | Score | 95% interval | Trials scored |\n|---|---|---|---|",
            *rows,
            f"\nCost: {dollars(result.cost_usd)}. Unscored: {unscored or 'none'}.\n",
            "The Parquet tables:",
            fenced(f"{result.store}/<table>/{result.run}/"),
        ]
    )
