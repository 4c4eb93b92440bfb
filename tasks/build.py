"""The steps of a build."""

import logging
from collections.abc import Mapping, Sequence

from evalclimb.cases.audit import BuildResult
from evalclimb.cases.builder import build_case_set
from evalclimb.cases.summary import cautions, describe
from evalclimb.figures import counted
from evalclimb.project import Project
from evalclimb.tasks.artifacts import fenced, publish
from evalclimb.tasks.step import step

log = logging.getLogger("evalclimb")


@step
async def gather_cases(project: Project, pulled: Mapping[int, Sequence[str]]) -> BuildResult:
    result, is_new = build_case_set(project, pulled)
    if is_new:
        text = "\n".join(describe(result) + cautions(result))
        await publish(f"{project.spec.name}-cases", fenced(text))
    if left_out := len(result.skipped) + len(result.set_aside):
        log.warning(
            "Skipped or set aside %s; `evalclimb build` lists them.", counted(left_out, "record")
        )
    return result
