"""Builds an eval's case set."""

from evalclimb.api.runtime import EvalPath, open_project, run_flow
from evalclimb.cases.audit import BuildResult
from evalclimb.flows.build import build as build_flow


def build(eval_file: EvalPath) -> BuildResult:
    """Reads the sources, then redacts, collapses, splits, audits and stores their cases."""
    return run_flow(build_flow, open_project(eval_file))
