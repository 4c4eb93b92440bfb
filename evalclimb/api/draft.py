"""Drafts graders from the failures in an eval's train transcripts."""

from pathlib import Path

from evalclimb.api.runtime import EvalPath, open_project, run_flow
from evalclimb.errors import InputError
from evalclimb.flows.draft import draft as draft_flow
from evalclimb.graders.draft_file import DraftResult
from evalclimb.graders.roster import judges
from evalclimb.project import Project
from evalclimb.spec.section import ModelSpec


def draft(
    eval_file: EvalPath, *, model: str | None = None, sample: int = 20, output: Path | None = None
) -> DraftResult:
    """Writes `output`, by default `graders.draft.yaml` beside the eval file, and no other file."""
    project = open_project(eval_file)
    file = (output or project.root / "graders.draft.yaml").resolve()
    if file.exists() or not file.parent.is_dir():
        problem = "it exists already" if file.exists() else "its folder does not exist"
        raise InputError(f"{file}: {problem}. Name a new file with --output.")
    author = ModelSpec(model=model) if model else _named_model(project)
    return run_flow(draft_flow, project, model=author, sample=sample, file=file)


def _named_model(project: Project) -> ModelSpec:
    app, proposer = project.spec.app, project.spec.climb.proposer
    candidates = [
        *(judge.model_spec for judge in judges(project)),
        proposer.model_spec if proposer else None,
        None if app.is_users_own else app.model_spec,
    ]
    if model := next(filter(None, candidates), None):
        return model
    raise InputError(f"{project.path} names no model that could draft. Pass one with --model.")
