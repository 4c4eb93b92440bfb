from evalclimb.api.runtime import EvalPath, open_project
from evalclimb.cases.builder import build_case_set
from evalclimb.cases.stored import load_cases
from evalclimb.review.admit import admit
from evalclimb.trials.plan import Plan, estimate
from evalclimb.trials.stored import sample_cases


def plan(eval_file: EvalPath, *, sample: int | None = None) -> Plan:
    """Estimates the calls, cost and time of a run and of a climb, with no model call."""
    project = open_project(eval_file)
    built, _ = build_case_set(project, {})
    cases = admit(project, load_cases(project.store, built.case_set))
    return estimate(project, list(sample_cases(cases, sample, project.spec.seed)))
