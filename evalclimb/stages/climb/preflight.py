"""The settings that a climb runs with, and the mistakes in them that would make it impossible."""

from typing import Literal, Self

from pydantic import JsonValue

from evalclimb.engine.graders.specs import eval_graders, judges
from evalclimb.engine.models.model import Usage
from evalclimb.engine.models.prices import cost_usd
from evalclimb.engine.verdicts.comparison import RESOURCES
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.spec.project import Project
from evalclimb.ground.store.runs import Run, is_finished, load_result
from evalclimb.ground.store.store import Store
from evalclimb.stages.climb.proposers.choose import has_proposer, require_proposer
from evalclimb.stages.climb.state import Splits


def refuse_logged(project: Project) -> None:
    if project.spec.app.logged:
        raise InputError(
            f"{project.path}: app.logged: recorded answers cannot change, so there is nothing to "
            "climb. Name the app with model, python, command or url; `run` grades these."
        )


def check_settings(project: Project) -> None:
    refuse_logged(project)
    app, climb = project.spec.app, project.spec.climb
    if not app.editable and (climb.objective == "quality" or not climb.ladder):
        ladder = "" if climb.objective == "quality" else ", or list models in climb.ladder"
        raise InputError(
            f"{project.path}: app: a climb has nothing to edit. Name the prompt's file in "
            f"app.system or app.files{ladder}."
        )
    if app.editable and (climb.objective == "quality" or climb.proposer or not climb.ladder):
        require_proposer(project)
    if climb.second_judge and not judges(project):
        raise InputError(
            f"{project.path}: climb.second_judge: no grader is a judge, so it has nothing to "
            "regrade. Remove it."
        )
    if climb.proof == "confirm":
        require_traffic(project)
    known = [*RESOURCES, *eval_graders(project)]
    for name in climb.guardrails.keys() - known:
        raise InputError(
            f"{project.path}: climb.guardrails: {name!r} is no metric. Use: {', '.join(known)}."
        )
    if needs_cost(project) and not app.is_users_own:
        rungs = [rung.model for rung in climb.ladder if climb.objective == "cost"]
        for model in filter(None, [app.model, *rungs]):
            if cost_usd(model, Usage(), project.spec.prices, app.provider) is None:
                raise InputError(
                    f"{project.path}: climb: costs are compared, but the price of {model!r} is "
                    f"unknown. Add `prices: {{{model}: {{input: 1, output: 5}}}}` with its "
                    "dollars per million tokens."
                )


def require_traffic(project: Project) -> None:
    if not project.spec.confirm.traffic:
        raise InputError(
            f"{project.path}: confirm.traffic: a confirmation needs inputs that are not among the "
            "cases. They need no answers: add `confirm: {traffic: [{path: inbox.csv}]}`."
        )


def can_patch(project: Project) -> bool:
    """Without files or a proposer, a climb can still walk its ladder."""
    return bool(project.spec.app.editable) and has_proposer(project)


def needs_cost(project: Project) -> bool:
    return project.spec.climb.objective == "cost" or "cost" in project.spec.climb.guardrails


def check_splits(project: Project, splits: Splits) -> None:
    sizes = {split: len(table) for split, table in splits._asdict().items()}
    if project.spec.climb.proof == "confirm":
        del sizes["sealed"]
    if not all(sizes.values()):
        found = ", ".join(f"{size} {split}" for split, size in sizes.items())
        raise InputError(
            f"{project.path}: cases: every split needs cases, and there are {found}. "
            "Add cases, or correct the split column or --sample."
            + ("" if sizes.get("sealed", 1) else " `climb.proof: confirm` needs no sealed ones.")
        )


Approve = Literal["never", "spend", "patches", "both"]
CHOICES = "choices"


class Choices(Frozen):
    """What flags or a form chose for a climb. A resume keeps each one that it does not replace."""

    overrides: dict[str, JsonValue] = {}
    approve: Approve = "never"

    @classmethod
    def of(cls, store: Store, run: Run) -> Self:
        first = cls.model_validate({"overrides": run.options.get("overrides") or {}})
        return load_result(store, run.id, cls, CHOICES) or first

    def applied(self, project: Project) -> Project:
        """Returns the eval with these settings, and with the climb's budget as the run's."""
        project = project.with_settings("climb", **self.overrides)
        climb = project.spec.climb
        return project.with_settings(budget_usd=climb.budget_usd, budget_calls=climb.budget_calls)


def choose(
    project: Project, overrides: dict[str, JsonValue], approve: Approve | None, resume: bool
) -> Choices:
    earlier = reversed(project.runs("climb") if resume else [])
    resumed = next((run for run in earlier if not is_finished(project.store, run.id)), None)
    before = Choices.of(project.store, resumed) if resumed else Choices()
    return Choices(overrides=before.overrides | overrides, approve=approve or before.approve)
