"""Picks the proposer that an eval file asks for, and refuses settings that none could work with."""

from evalclimb.engine.apps.answer_files import answer_files
from evalclimb.engine.apps.sandbox import has_bubblewrap
from evalclimb.engine.apps.user_code import files_of
from evalclimb.engine.models.names import thinks, usual_max_tokens
from evalclimb.engine.models.session import Models
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.graders import CommandSpec, JsonSchemaSpec, PythonSpec
from evalclimb.ground.spec.project import Project
from evalclimb.ground.spec.proposer import ProposerSpec
from evalclimb.ground.spec.section import LOCAL_PREFIX, ModelSpec
from evalclimb.stages.climb.proposers.brief import Brief, Proposer
from evalclimb.stages.climb.proposers.causes import CauseProposer
from evalclimb.stages.climb.proposers.custom import CommandProposer, PythonProposer
from evalclimb.stages.climb.proposers.labels import LabelProposer


def proposer_spec(project: Project) -> ProposerSpec:
    return project.spec.climb.proposer or ProposerSpec()


def proposer_model(project: Project) -> ModelSpec | None:
    """Returns the model that drafts patches and sorts failures, if there is one."""
    spec, app = proposer_spec(project), project.spec.app
    if spec.python or spec.command or spec.model or project.by_hand:
        return spec.model_spec
    # A user's own app may be passed the name of a model that only it can reach.
    reachable = not app.is_users_own or (app.model or "").startswith(("claude", LOCAL_PREFIX))
    if not reachable or app.model_spec is None:
        return None
    return app.model_spec.model_copy(update={"effort": spec.effort or app.effort})


def has_proposer(project: Project) -> bool:
    spec = proposer_spec(project)
    return bool(project.by_hand or spec.python or spec.command or proposer_model(project))


def evidence_chars(project: Project, model: ModelSpec) -> int:
    return proposer_spec(project).evidence_chars or (2_000 if model.is_local else 100_000)


def choose_proposer(project: Project, models: Models, brief: Brief) -> Proposer:
    if own := _own_proposer(project):
        return own
    spec, named = proposer_spec(project), proposer_model(project)
    if named is None:
        raise _no_proposer(project)
    if spec.strategy == "labels" and not brief.labels:
        raise InputError(
            f"{project.path}: climb.proposer.strategy: 'labels' needs a task with labels. "
            "Add `app.labels`, or use 'causes'."
        )
    model, chars = models.get(named, "proposer"), evidence_chars(project, named)
    is_narrow = spec.strategy == "labels" or (spec.strategy == "auto" and named.is_local)
    if is_narrow and brief.labels and brief.goal == "quality":
        return LabelProposer(model, chars, max_tokens=400 if named.is_local else None)
    # A request asks for as many drafts as its reply has room for, if each is a whole rewrite.
    if named.is_local:
        return CauseProposer(model, chars, max_tokens=800, batch_size=1)
    if not thinks(named):
        return CauseProposer(model, chars, max_tokens=None, batch_size=2)
    return CauseProposer(model, chars, max(usual_max_tokens(named), 32_000), batch_size=4)


def _own_proposer(project: Project) -> Proposer | None:
    spec = proposer_spec(project)
    if spec.python:
        return PythonProposer(project, spec.python)
    return CommandProposer(project, spec, spec.command) if spec.command else None


def require_proposer(project: Project) -> None:
    """Lets a climb fail before it has spent anything."""
    if not (project.by_hand or _own_proposer(project) or proposer_model(project)):
        raise _no_proposer(project)
    _check_context(project)
    sources = [source.path for source in project.spec.cases if source.path]
    fixed = [project.path.name, *sources, *_grader_files(project)]
    for name in project.spec.app.editable:
        if (project.root / name).resolve() in {(project.root / it).resolve() for it in fixed}:
            raise InputError(
                f"{project.path}: app: {name} holds a grader, cases or the eval itself, which no "
                "patch may edit. Move what a patch may edit into a file of its own."
            )


def _check_context(project: Project) -> None:
    for name in project.spec.climb.context:
        project.read_text(name, "climb.context")
        path = (project.root / name).resolve()
        hidden = answer_files(project, project.root, nearby=[path], needed=[project.root])
        if any(path.is_relative_to(answers.resolve()) for answers in hidden):
            raise InputError(
                f"{project.path}: climb.context: {name} may hold cases or their answers, and a "
                "proposer sees train cases only. Remove it there, or move it away from the cases."
            )


def _grader_files(project: Project) -> list[str]:
    names = []
    for spec in project.spec.graders:
        match spec:
            case PythonSpec(python=target):
                names += files_of(target, project.root)
            case CommandSpec(command=command):
                # Further files are its arguments, and may be the ones that it grades.
                names += files_of(command, project.root)[:1]
            case JsonSchemaSpec(shape=str(file)):
                names.append(file)
    return names


def cases_within_reach(project: Project) -> str | None:
    """Returns a warning for the result, if a command could have read the sealed cases."""
    if proposer_spec(project).command and not project.by_hand and not has_bubblewrap():
        return (
            "The held-out and sealed cases were within reach of the proposer's command: it ran "
            "with no sandbox (bubblewrap is not usable here)."
        )
    return None


def _no_proposer(project: Project) -> InputError:
    return InputError(
        f"{project.path}: climb.proposer: nothing is named to draft patches. Add "
        '`proposer: {model: claude-opus-5-6}` or `proposer: {python: "file.py:propose"}`, '
        "or play the rounds yourself with --workspace DIR."
    )
