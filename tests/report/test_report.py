"""What a report says and leaves out, read from the file."""

import asyncio
import html
import json
import re
import shutil
from pathlib import Path

import pytest
from prefect import get_client

from evalclimb import Eval
from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.engine.dataset.reviews import REVIEWS, Review
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.verdicts.verdict import Verdict
from evalclimb.ground.store.runs import FINAL, RESULTS, VALIDATE, load_result, save_result
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.validation.findings import Validation
from evalclimb.tasks.artifacts import write_report
from tests.report.helpdesk import GAINS, MARKUP, SEALED_WORD, write_desk
from tests.report.recompute import interval, trials_of, units
from tests.report.shop import HELP, agent, write_shop


def source(eval_file, *run, **options):
    return Path(Eval(eval_file).report(*run, **options).report).read_text(encoding="utf-8")


def words(page):
    body = re.sub(r"<(style|script|title).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", body)).split())


@pytest.mark.slow
def test_a_climb_stores_its_report_and_links_it_from_prefect(first_climb):
    path, result = first_climb
    assert result.report == str(path.parent / ".evalclimb" / "reports" / f"{result.run}.html")
    with get_client(sync_client=True) as client:
        wanted = {"artifacts": {"key": {"any_": ["scripted-desk-climb"]}}}
        artifacts = client.request("POST", "/artifacts/filter", json=wanted).json()
    assert any(
        f"(/reports/scripted-desk/{result.run})" in artifact["data"] for artifact in artifacts
    )


def test_the_decision_comes_first_and_every_round_is_told(climbed):
    text = words(source(climbed))

    order = ["Ship this change", "Cost per case", GAINS[0], "round by round", "What still fails"]
    assert sorted(order, key=text.index) == order
    assert "Reverted as suspected overfitting. On train the score rose" in text
    assert "Refused. The patch adds the placeholder {language}" in text
    assert "Unscored trials 4 of 704 trials" in text and "4 api error" in text
    assert "64 of 64 known-right answers pass" in text and "Used once" in text


def test_sealed_text_is_absent_from_the_file_unless_asked_for(climbed):
    sealed = [
        case for case in latest_cases(open_context(climbed).history) if case.split == "sealed"
    ]
    linked = Path(Eval(climbed).report().report)

    asked = source(climbed, sealed=True)

    hidden = linked.read_text(encoding="utf-8")
    for secret in [SEALED_WORD, *(case.id for case in sealed), *(case.input for case in sealed)]:
        assert secret in asked and secret not in hidden


def test_case_text_never_becomes_markup(climbed):
    page = source(climbed)

    assert (
        "<img" not in page
        and "<!--" not in page
        and page.count("</script>") == page.count("<script")
    )
    assert MARKUP in words(page)
    assert not re.search(r"https?:|\bsrc=\"", page)


@pytest.mark.parametrize(
    ("found", "forced", "title"),
    [
        ({"finding": "fell"}, [], "Don't ship"),
        ({"finding": "no_gain"}, [], "Don't ship"),
        ({"finding": "loss_not_ruled_out"}, [], "Don't ship yet"),
        (
            {"finding": "too_many_unscored", "gain": None, "interval": None, "best": None},
            [],
            "Don't ship yet",
        ),
        ({}, ["noise"], "Ship only if you accept the forced gates"),
    ],
)
def test_only_a_clean_recommendation_says_ship(first_climb, climbed, found, forced, title):
    context, run = open_context(climbed), first_climb[1].run
    result = load_result(context.store, run, ClimbResult)
    verdict = Verdict(finding=found["finding"]) if found else result.sealed.decided_by
    verdict = verdict.model_copy(update={"change": result.sealed.decided_by.change})
    sealed = result.sealed.model_copy(update=found | {"decided_by": verdict})
    update = {"sealed": sealed, "recommend": sealed.recommend}
    save_result(context.store, run, result.model_copy(update=update | {"forced": forced}))

    page = source(climbed)

    assert html.unescape(re.search("<h1>(.*)</h1>", page)[1]) == title
    assert ("evalclimb apply" in page) == sealed.recommend


def test_an_unfinished_climb_shows_no_sealed_figure(first_climb, climbed):
    store, run = open_context(climbed).store, first_climb[1].run
    rows = [row for row in store.read(RESULTS, run) if row.step not in (FINAL, "sealed")]
    shutil.rmtree(Path(store.root, RESULTS.name))
    store.append(RESULTS, rows, run)

    page = source(climbed, sealed=True)

    assert "the climb is unfinished" in page and "--resume" in page and GAINS[0] in page
    assert 'data-split="Sealed"' not in page and 'data-figure="gain"' not in page
    assert SEALED_WORD not in page


def test_reviewers_agreement_is_shown(climbed):
    store = open_context(climbed).store
    reviews = [
        Review(reviewer=name, case_id=case.id, verdict=True, answer=answer)
        for place, case in enumerate(list(latest_cases(open_context(climbed).history))[:4])
        for name, answer in (("first", "billing"), ("second", "billing" if place else "account"))
    ]
    store.append(REVIEWS, reviews)

    text = words(source(climbed))

    assert "3 of 96 cases checked" in text and "first and second agree on 75.0%" in text


def test_graders_that_passed_no_right_answer_are_only_partly_checked(first_climb, climbed):
    store, run = open_context(climbed).store, first_climb[1].run
    assert "Partly checked" not in source(climbed)
    found = load_result(store, run, Validation, VALIDATE)
    wrong = [tally for tally in found.known_answers if not tally.should_pass]
    save_result(store, run, found.model_copy(update={"known_answers": wrong}), VALIDATE)

    assert "Partly checked" in source(climbed)


def test_a_local_models_latency_is_left_out_of_the_headline(first_climb, climbed):
    def latencies():
        return words(source(climbed)).lower().count("latency")

    hosted, spec = latencies(), json.loads(climbed.read_text())
    spec["app"]["model"] = "local:small"
    climbed.write_text(json.dumps(spec))

    assert latencies() < hosted


def test_a_purged_case_leaves_the_next_report(cli, climbed):
    [case] = [c for c in latest_cases(open_context(climbed).history) if c.input.startswith("#4 ")]
    assert case.input in source(climbed)

    assert cli("purge", climbed, case.id, "--json").code == 0

    assert case.input not in source(climbed)


def test_a_report_that_cannot_be_written_fails_no_flow(first_climb, climbed, caplog):
    reports = climbed.parent / ".evalclimb" / "reports"
    shutil.rmtree(reports)
    reports.write_text("in the way")

    run = LoadedRun(open_context(climbed), first_climb[1].run)

    assert asyncio.run(write_report(run)) is None
    assert "Could not write the report" in caplog.text


def test_the_command_reports_a_run_and_a_climb_that_a_gate_stopped(cli, router, tmp_path):
    path = write_desk(tmp_path, count=24, climb={"min_gain": 0.01})
    router.script = lambda request: "billing"
    assert "holds no run yet" in cli("report", path).err
    assert cli("climb", path).code == 3
    run = cli("run", path, "--json").json["run"]

    done = cli("report", path, "--output", tmp_path / "out" / "page.html", "--json")

    assert done.json == {"run": run, "report": str(tmp_path / "out" / "page.html")}
    scores = units(trials_of(path, run)).squeeze()
    text = words(Path(done.json["report"]).read_text(encoding="utf-8"))
    low, high = interval(scores, 0)
    assert f"scores {scores.mean():.1%} On more cases like these, expect {low:.1%} to " in text
    assert f"{high:.1%}." in text and "Trusted" in text
    stopped = words(source(path, "climb")).partition("Noise floor:")[0]
    assert "a gate stopped the climb Too noisy" in stopped and "You need about" in stopped


@pytest.mark.parametrize(
    ("settings", "check", "why"),
    [
        ({"climb": {"min_gain": 0.01}}, "the noise gate", "Too noisy"),
        ({"graders": [{"type": "regex", "pattern": ".*"}]}, "the grader gate", "not trusted"),
        ({"app": {"python": "app.py:answer", "files": ["prompt.md"]}}, "the canary gate", "reach"),
        ({"climb": {"check": ["false"]}}, "a check", "`climb.check` fails"),
    ],
)
@pytest.mark.slow
def test_apply_and_confirm_name_the_check_that_stopped_a_climb(
    cli, router, tmp_path, settings, check, why
):
    path, router.script = write_desk(tmp_path, count=24, **settings), lambda request: "billing"
    (tmp_path / "app.py").write_text("def answer(request):\n    return 'billing'\n")
    assert cli("climb", path).code

    for command in ("apply", "confirm"):
        said = " ".join(cli(command, path).err.split())
        assert f"{check} stopped it" in said and why in said and "Resume" not in said
    assert ("a gate stopped the climb" in source(path, "climb")) == ("gate" in check)


def test_a_clear_lead_is_called_significant(cli, prefect, server, tmp_path):
    path, server.script = write_shop(tmp_path), agent
    (tmp_path / "better.md").write_text(HELP)

    result = cli("side-by-side", path, "--prompt", tmp_path / "better.md", "--json").json

    assert (result["lead"]["finding"], result["runner_up"]) == ("improved", "as it is")
    text = words(Path(result["report"]).read_text(encoding="utf-8"))
    assert "Variant 2 is the best" in text and "which is statistically significant" in text


def test_a_wrong_run_or_output_is_refused_and_overwrites_nothing(cli, climbed):
    before = climbed.read_text()

    for arguments, message in (
        (["nonesuch"], "'nonesuch' does not name exactly one"),
        (["nightly"], "holds no nightly yet"),
        (["--output", climbed], "must end in .html"),
        (["--output", climbed / "page.html"], "cannot write"),
    ):
        done = cli("report", climbed, *arguments)
        assert done.code == 2 and message in done.err
    assert climbed.read_text() == before
