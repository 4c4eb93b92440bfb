"""Drafts graders from the failures in train transcripts."""

from pathlib import Path

from prefect import flow

from evalclimb.flows.build import build
from evalclimb.graders.draft_file import DraftResult
from evalclimb.project import Project
from evalclimb.spec.section import ModelSpec
from evalclimb.tasks.draft import draft_graders
from evalclimb.tasks.runs import finish_run, start_run


@flow(name="draft", flow_run_name="draft {project.spec.name}")
async def draft(project: Project, model: ModelSpec, sample: int, file: Path) -> DraftResult:
    await build(project)
    ref = await start_run(project, "draft")
    result = await draft_graders(ref, model, sample, file)
    await finish_run(ref, result)
    return result
