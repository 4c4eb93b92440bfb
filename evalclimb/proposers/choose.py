"""Picks the proposer that an eval file asks for."""

from evalclimb.errors import InputError
from evalclimb.models.session import Models
from evalclimb.project import Project
from evalclimb.proposers.brief import Brief, Proposer
from evalclimb.proposers.causes import CauseProposer
from evalclimb.proposers.labels import LabelProposer
from evalclimb.proposers.python import PythonProposer
from evalclimb.spec.proposer import ProposerSpec
from evalclimb.spec.section import LOCAL_PREFIX, ModelSpec


def proposer_spec(project: Project) -> ProposerSpec:
    return project.spec.climb.proposer or ProposerSpec()


def proposer_model(project: Project) -> ModelSpec | None:
    """The model that drafts patches and sorts failures, if there is one."""
    spec, app = proposer_spec(project), project.spec.app
    if spec.python or spec.model:
        return spec.model_spec
    # A user's own app may be passed the name of a model that only it can reach.
    reachable = not app.is_users_own or (app.model or "").startswith(("claude", LOCAL_PREFIX))
    if not reachable or app.model_spec is None:
        return None
    return app.model_spec.model_copy(update={"effort": spec.effort or app.effort})


def require_proposer(project: Project) -> None:
    """Lets a climb fail before it has spent anything."""
    if target := proposer_spec(project).python:
        PythonProposer(project, target)
    elif proposer_model(project) is None:
        raise _no_proposer(project)


def evidence_chars(project: Project, model: ModelSpec) -> int:
    return proposer_spec(project).evidence_chars or (2_000 if model.is_local else 60_000)


def choose_proposer(project: Project, models: Models, brief: Brief) -> Proposer:
    spec, model = proposer_spec(project), proposer_model(project)
    if spec.python:
        return PythonProposer(project, spec.python)
    if model is None:
        raise _no_proposer(project)
    if spec.strategy == "labels" and not brief.labels:
        raise InputError(
            f"{project.path}: climb.proposer.strategy: 'labels' needs a task with labels. "
            "Add `app.labels`, or use 'causes'."
        )
    is_narrow = spec.strategy == "labels" or (spec.strategy == "auto" and model.is_local)
    kind = (
        LabelProposer if is_narrow and brief.labels and brief.goal == "quality" else CauseProposer
    )
    max_tokens = 400 if model.is_local else 16_000  # Claude's thinking counts too
    return kind(models.get(model, "proposer"), evidence_chars(project, model), max_tokens)


def _no_proposer(project: Project) -> InputError:
    return InputError(
        f"{project.path}: climb.proposer: nothing is named to draft patches. Add "
        '`proposer: {model: claude-opus-5-6}` or `proposer: {python: "file.py:propose"}`.'
    )
