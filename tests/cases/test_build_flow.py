from collections import Counter

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.stages.climb.sealed import earlier_openings
from tests.evals import odd_rows, right, table


def test_build_splits_a_table_in_strata_and_repeats_itself(prefect, cli, write_eval):
    path = write_eval()
    first = cli("build", path, "--json").json
    assert (first["cases"], first["splits"]) == (40, {"train": 20, "heldout": 10, "sealed": 10})
    cases = list(latest_cases(open_context(path).history))
    assert Counter(case.split for case in cases if case.expected == "yes")["sealed"] == 5

    parts = set((path.parent / ".evalclimb").rglob("*"))
    again = cli("build", path)
    assert first["case_set"] in again.out
    assert "20 train, 10 heldout, 10 sealed" in again.out
    assert set((path.parent / ".evalclimb").rglob("*")) == parts


def test_nothing_is_paid_for_a_case_that_cannot_be_graded(prefect, server, cli, write_eval):
    server.script = right
    rows = odd_rows(8, answer="", part="train")
    refused = cli("noise", write_eval(rows))
    assert (refused.code, server.requests) == (2, [])
    assert "no case has the expected answer" in refused.err

    assert cli("run", write_eval(odd_rows(2, part="train") + rows[2:], repeats=1)).code == 0
    assert len(server.requests) == 2


def test_a_builds_calls_and_the_runs_share_one_cap(prefect, server, cli, write_eval):
    def answer(request):
        if not request.schema:
            return right(request)
        if "gaps" in request.schema["properties"]:
            return {"gaps": [{"situation": "large", "app_should_decline": False}]}
        return {"cases": [{"input": "And 101?", "expected": "yes"}]}

    server.script = answer
    synthetic = {"model": "claude-haiku-5-5", "code": "prompt.md", "count": 1}
    cli("run", write_eval(build={"synthetic": synthetic}, budget_calls=5))
    assert len(server.requests) == 5


def test_a_new_export_does_not_reset_the_count_of_openings(prefect, server, cli, write_eval):
    server.script = right
    path = write_eval(odd_rows(8), repeats=1)
    cli("run", path, "--sealed")
    cli("build", write_eval([row | {"text": f"{row['text']} Thanks"} for row in odd_rows(8)]))
    context = open_context(path)
    sealed = [case.id for case in latest_cases(context.history) if case.split == "sealed"]
    assert not set(sealed) & set(table(path, "trials")["case_id"])
    assert len(earlier_openings(context.store, "", sealed)) == 1


def test_a_run_resumes_on_its_own_cases_after_an_upgrade_reads_them_anew(
    prefect, server, cli, write_eval, monkeypatch
):
    server.script = lambda _: "yes"
    rows = [{"text": f"Is {n} odd? PIN 1234", "answer": "yes", "part": "train"} for n in range(3)]
    source = {"path": "cases.csv", "kind": "ticket", "split": "part"}
    with monkeypatch.context() as earlier:
        earlier.setattr("evalclimb.stages.cases.builder._reader", lambda: "earlier")
        earlier.setattr("evalclimb.stages.cases.redaction.redactor.Redactor.find", lambda *_: [])
        cli("run", write_eval(rows, cases=[source], repeats=1, budget_calls=1))

    assert cli("run", path := write_eval(rows, cases=[source], repeats=1), "--resume").code == 0
    assert (len(server.requests), table(path, "case_sets")["case_set"].nunique()) == (3, 2)
