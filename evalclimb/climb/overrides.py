"""The settings that one climb runs with."""

from pydantic import JsonValue

from evalclimb.frozen import Frozen
from evalclimb.project import Project
from evalclimb.store.runs import RUNS, load_result


def with_overrides(project: Project, overrides: dict[str, JsonValue], resume: bool) -> Project:
    """Makes the climb's budget the run's. A resume keeps earlier overrides, or replaces them."""
    store = project.store
    for run in reversed(store.read(RUNS) if resume else []):
        if run.command == "climb" and load_result(store, run.id, Frozen) is None:
            before = run.options.get("overrides")
            overrides = before | overrides if isinstance(before, dict) else overrides
            break
    project = project.with_settings("climb", **overrides)
    climb = project.spec.climb
    return project.with_settings(budget_usd=climb.budget_usd, budget_calls=climb.budget_calls)
