"""Improves an app against its eval."""

from pydantic import JsonValue

from evalclimb.api.runtime import EvalPath, open_project, run_flow, warm_up
from evalclimb.climb.result import ClimbResult
from evalclimb.flows.climb import climb as climb_flow


def climb(
    eval_file: EvalPath,
    *,
    resume: bool = False,
    force: bool = False,
    sample: int | None = None,
    objective: str | None = None,
    min_gain: float | None = None,
    max_rounds: int | None = None,
    budget_usd: float | None = None,
    budget_calls: int | None = None,
) -> ClimbResult:
    """Tries one change a round, and reports the winner's gain on the sealed cases.

    The last five arguments replace keys of the eval file's `climb` section, and a resumed climb
    remembers them. Your files change only on `apply`.
    """
    flags: dict[str, JsonValue] = {
        "objective": objective,
        "min_gain": min_gain,
        "max_rounds": max_rounds,
        "budget_usd": budget_usd,
        "budget_calls": budget_calls,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    project = open_project(eval_file).with_settings("climb", **given)
    warm_up(project)
    return run_flow(climb_flow, project, resume=resume, force=force, sample=sample, overrides=given)
