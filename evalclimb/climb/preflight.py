"""Mistakes that make a climb impossible, found before any call is paid for."""

from evalclimb.climb.board import Boards
from evalclimb.climb.guardrails import RESOURCES
from evalclimb.errors import InputError
from evalclimb.graders.roster import eval_roster
from evalclimb.models.model import Usage
from evalclimb.models.prices import cost_usd
from evalclimb.project import Project
from evalclimb.proposers.choose import proposer_model, proposer_spec, require_proposer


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
    known = [*RESOURCES, *eval_roster(project)]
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


def can_patch(project: Project) -> bool:
    """Without files or a proposer, a climb can still walk its ladder."""
    has_proposer = proposer_spec(project).python or proposer_model(project)
    return bool(project.spec.app.editable and has_proposer)


def needs_cost(project: Project) -> bool:
    return project.spec.climb.objective == "cost" or "cost" in project.spec.climb.guardrails


def check_splits(project: Project, boards: Boards) -> None:
    sizes = {split: len(board) for split, board in boards._asdict().items()}
    if not all(sizes.values()):
        found = ", ".join(f"{size} {split}" for split, size in sizes.items())
        raise InputError(
            f"{project.path}: cases: every split needs cases, and there are {found}. "
            "Add cases, or correct the split column or --sample."
        )
