"""A program written from the latest release's manual, which must keep working as it is."""

import json

import pandas as pd
import pytest

from evalclimb import Eval, EvalclimbError
from tests.release.conftest import latest_release

pytestmark = latest_release

TRIAL_FRAME = (
    "variant case_id repeat split kind tags input expected passed score outcome step answer error "
    "cost_usd latency_s transcript score:exact reason:exact"
)
TABLES = {
    "cases": "case_set id input history expected tags kind source group split",
    "runs": "id command name eval_file started_at case_set baseline harness flow_run",
    "variants": "run id files model effort",
    "trials": "run variant case_id repeat step round outcome fault error answer transcript context "
    "end_state stop_reason served_model latency_s input_tokens output_tokens cost_usd steady_usd "
    "ended_by",
    "grades": "run variant case_id repeat grader required passed score reason criteria panel "
    "grading",
    "rounds": "run number incumbent variant patch decision reason overfit train heldout cost_usd",
    "results": "run step result",
    "spend": "run role model calls cost_usd held_usd batch probe",
    "confirm_strata": "run case_id stratum",
    "confirm_pairs": "run case_id batch winner_is_a",
    "confirm_labels": "run case_id reviewer at a_right b_right right_label note undoes",
}


def test_a_script_runs_the_eval_and_reads_the_store_with_pandas(prefect, released):
    codes, store = Eval(released), released.parent / ".evalclimb"

    result = codes.run(against="baseline")

    assert (result.score, result.splits["heldout"].score, result.exit_code) == (0.5, 0.5, 0)
    assert result.interval[0] < 0.5 < result.interval[1]
    found = result.comparison
    assert (found.exit_code, list(found.worse), dict(found.errors)) == (0, [], {})
    assert isinstance(found.reason, str)
    assert set(TRIAL_FRAME.split()) <= set(result.frame())
    assert result.frame().groupby("expected").passed.mean().mean() == 0.5
    assert len(codes.cases()) == 50 and result.run in [row.run for row in codes.runs().runs]
    assert codes.show(result.failed[0]).trials[0].passed is False
    with pytest.raises(EvalclimbError) as refused:
        codes.trials("no-such-run")
    assert refused.value.exit_code == 2

    tables = {name: pd.read_parquet(store / name) for name in TABLES}
    for name, columns in TABLES.items():
        assert set(columns.split()) <= set(tables[name]), name
    assert tables["trials"].groupby(["run", "outcome"]).size()[result.run, "answered"] == 30
    grades = tables["grades"].query("run == @result.run and required")
    assert grades.groupby("case_id").passed.all().mean() == 0.5
    stored = tables["results"].query("run == @result.run").result
    assert json.loads(stored.iloc[-1])["score"] == 0.5


@pytest.mark.slow
def test_an_eval_without_a_file(prefect, release, tmp_path):
    def shout(request):
        return request["input"].upper()

    def is_short(trial):
        return {"passed": len(trial["answer"]) < 6, "reason": f"{len(trial['answer'])} letters"}

    words = ["red", "green", "blue", "magenta"]
    cases = [{"input": word, "expected": word.upper(), "split": "train"} for word in words]
    graders = ["exact", is_short]
    colours = Eval.from_values("colours", app=shout, cases=cases, graders=graders, folder=tmp_path)

    assert colours.run().score == 0.75


def fields(value, path=""):
    """Every key of a JSON value as a dotted path, with the type of what it holds."""
    if isinstance(value, dict):
        return {it for key, item in value.items() for it in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {it for item in value for it in fields(item, path)}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {(path, kind)} if value is not None else set()


@pytest.mark.slow
def test_json_fields_keep_their_names_and_types(prefect, cli, released, recorded):
    printed = recorded("printed")
    commands = {
        "build": ["build"],
        "compare": ["compare", printed["run"]["run"], printed["better_run"]["run"]],
        "show": ["show", printed["show"]["case"], printed["show"]["run"]],
        "runs": ["runs"],
        "run": ["run"],
        "side_by_side": ["side-by-side", "--prompt", released.with_name("other.md")],
        "nightly": ["nightly"],
        "climb": ["climb", "--resume"],
    }
    released.with_name("other.md").write_text("Mend 1.\n")

    for name, (command, *arguments) in commands.items():
        now = cli(command, released, *arguments, "--json").json

        assert fields(printed[name]) - fields(now) == set(), name
