import re
import shutil
from importlib.resources import files

import pytest
from ruamel.yaml import YAML

from evalclimb.ground.spec.evalfile import EvalFile
from tests.evals import number_in, odd_rows, right
from tests.graders.doubles import JUDGE, is_right, judge_calls, judging, part, rubric
from tests.scripted import Fail

pytestmark = pytest.mark.usefixtures("prefect")


def test_validate_retries_a_busy_judge_and_exits_1_on_an_unsound_one(cli, server, write_eval):
    path = write_eval(graders=[rubric()])
    server.script = judging(lambda r: Fail(429) if len(server.requests) in (9, 10) else is_right(r))
    sound = cli("validate", path, "--json")
    sent = judge_calls(server)
    server.script = judging(lambda request: True)

    unsound = cli("validate", path)
    shown = cli("validate", path, "--show-prompt", "--json").json["prompts"][0]

    assert (sound.code, sound.json["trusted"], len(sent)) == (0, True, 50)
    assert unsound.code == 1 and "3 of 3 blank answers pass" in unsound.out
    assert shown["system"] == sent[0].system
    assert shown["user"].replace("(the app's answer)", "") in {request.user for request in sent}


@pytest.mark.slow
def test_regrade_calls_no_app_and_says_that_the_ranking_changed(cli, server, write_eval):
    def app(request):
        terse = right(request) if number_in(request.user) % 4 else "?"
        return f"{right(request)}, surely" if "Explain" in request.system else terse

    server.script = judging(is_right, app)
    rows = [row | {"part": "heldout"} for row in odd_rows(8)]
    cli("run", write_eval(rows))
    cli("run", write_eval(rows, {"prompt.md": "Explain."}))
    server.requests.clear()

    result = cli("regrade", write_eval(rows, graders=[rubric(votes=1)]), "--json").json

    assert result["ranking_changed"] is True
    ranks = [(row["score"], row["rank_before"], row["rank"]) for row in result["variants"]]
    assert ranks == [(1, 2, 1), (0.75, 1, 2)]
    assert len(server.requests) == len(judge_calls(server)) == 16
    assert "did not change" in cli("regrade", write_eval(rows)).out
    ungradable = cli("regrade", write_eval(rows, graders=[{"type": "number"}]))
    assert ungradable.code == 3 and "holds no number" in ungradable.err


def test_a_pairwise_baseline_stays_frozen_when_the_prompt_changes(cli, server, write_eval):
    def compare(request):
        return {"evidence": "", "winner": "A" if part(request, "answer_A") == "New." else "B"}

    server.script = judging(compare, app=lambda request: request.system.strip())
    graders = [{"type": "pairwise", "model": JUDGE, "ties": "fail"}]

    def run(cases, prompt):
        rows = [row | {"part": "train"} for row in odd_rows(cases)]
        return cli("run", write_eval(rows, {"prompt.md": prompt}, graders=graders), "--json").json

    assert run(3, "Old.")["score"] == 0
    assert run(5, "New.")["score"] == 1
    assert {part(request, "answer_A") for request in judge_calls(server)} == {"Old.", "New."}


def test_a_baselines_own_failure_is_frozen_unless_it_answers_nothing(cli, server, write_eval):
    def judge(request):
        return {"evidence": "", "winner": "A" if part(request, "answer_A") == "Yes." else "B"}

    cases = [row | {"part": "train", "answer": None} for row in odd_rows(3)]
    path = write_eval(cases, graders=[{"type": "pairwise", "model": JUDGE, "ties": "fail"}])

    def run(failing):
        server.script = judging(
            judge, lambda r: Fail(400) if number_in(r.user) in failing else "Yes."
        )
        return cli("run", path, "--json").json

    assert run(failing={0, 1, 2})["score"] == 0
    assert run(failing={0})["score"] == 0
    assert run(failing=())["score"] == pytest.approx(1 / 3)
    assert cli("validate", path, "--json").json["trusted"]


def test_draft_writes_the_cheapest_graders_that_fit_from_train_alone(cli, server, write_eval):
    def mode(name, examples, check, value="", criterion="The reply gives its reason."):
        fields = {"criterion": criterion, "needs": "nothing", "check": check, "value": value}
        return {"name": name, "examples": examples, **fields}

    def author(request):
        sorry = [n for n in range(1, 7) if "Sorry" in part(request, f"example_{n}")]
        modes = [
            mode("apologises\nname: x", [*sorry, 99], "lacks", "sorry"),
            mode("no reason", [1], "contains", "a phrase that no reply has"),
            mode("vague", [2], "judge", criterion="Rate its clarity from 1 to 5."),
        ]
        return {"failure_modes": modes}

    server.script = judging(author, lambda r: "Sorry,\nno" if number_in(r.user) < 2 else "yes")
    rows = [row | {"part": "train" if n < 6 else "heldout"} for n, row in enumerate(odd_rows(12))]
    path = write_eval(rows, graders=[])

    result = cli("draft", path, "--model", JUDGE, "--json").json

    modes = [(found["count"], found["grader"]) for found in result["failure_modes"]]
    assert modes == [(2, "contains"), (1, "rubric"), (1, None)]
    assert not any(
        f"Is {n} odd" in request.text for request in server.requests for n in range(6, 12)
    )
    drafted = YAML(typ="safe").load(path.with_name("graders.draft.yaml"))
    cheap, judged = EvalFile.load(write_eval(rows, **drafted)).spec.graders
    assert (cheap.value, cheap.negate, len(judged.criteria)) == (("sorry",), True, 1)
    assert "exists already" in cli("draft", path).err

    file = path.with_name("graders.draft.yaml")
    quoted = re.search(r"# +case (\w+):", file.read_text())[1]
    assert cli("purge", path, quoted, "--json").json["files"] == [str(file)]
    assert quoted not in file.read_text() and YAML(typ="safe").load(file) == drafted


@pytest.mark.slow
def test_the_rag_example_validates_and_runs(cli, server, tmp_path):
    def decide(request):
        return "<answer>" not in request.user or part(request, "answer") in known

    shutil.copytree(files("evalclimb.data") / "rag", tmp_path / "rag")
    known = {
        case["expected"]
        for case in cli("preview", tmp_path / "rag/eval.yaml", "--json").json["cases"]
    }
    server.script = judging(decide, app=lambda request: min(known))

    assert cli("validate", tmp_path / "rag").code == 0
    result = cli("run", tmp_path / "rag", "--sample", 4, "--json").json

    assert result["score"] == 1
    assert set(result["metrics"]) == {"context_relevance", "groundedness", "answer_relevance"}
    assert any("Skerry" not in r.text and "<context>" in r.user for r in judge_calls(server))


def test_a_climbs_plan_counts_the_judge_calls_of_validation(cli, write_eval):
    def calls(cases):
        path = write_eval(graders=[rubric(votes=1)], validation={"cases": cases})
        plan = cli("plan", path, "--json").json
        return plan["run"]["calls"], plan["shortest_climb"]["calls"]

    (run, climb), (same_run, longer_climb) = calls(10), calls(20)

    assert run == same_run
    assert longer_climb - climb >= 2 * 10, "a right and a wrong answer for each further case"
