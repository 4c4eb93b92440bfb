"""Climbing a criterion's wording. The judge and the proposer are scripted."""

import csv
import json
import uuid
from pathlib import Path

import pytest

from evalclimb import Eval, EvalclimbError
from evalclimb.api.runtime import open_context
from evalclimb.engine.trials.judge_app import judge_app
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.stages.climb.apply import rewording
from tests.evals import number_in, odd_rows, table
from tests.graders.doubles import JUDGE, judge_calls, part, vote
from tests.service.deployed import serve, start

pytestmark = pytest.mark.usefixtures("prefect")
PROPOSER = "claude-opus-5-6"
STRICT, LENIENT = "The reply is polite, and never curt.", "Anything will do."
EVAL = f"""\
name: manners
app: {{model: claude-haiku-5-5, system: prompt.md}}
cases: [{{path: cases.csv, kind: handwritten, input: text}}]
graders:
  - type: rubric   # the judge
    model: {JUDGE}
    votes: 1
    criteria:
      # what support asked for
      - The reply is polite.  # first try
validation:
  labels: [{{path: labels.csv, criterion: The reply is polite.}}]
  max_labels: 1000
climb: {{proposer: {{model: {PROPOSER}}}, drafts: 1, max_rounds: 1, min_gain: 0.5}}
"""


def write_labels(folder, questions, curt_every=2):
    """Each question has two labelled replies, of which the second may be curt."""
    with (folder / "labels.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["input", "answer", "label"])
        for n in questions:
            is_curt = n % curt_every == 0
            rows.writerow([f"Is {n} odd?", "Gladly.", "yes"])
            rows.writerow(
                [f"Is {n} odd?", "Go away." if is_curt else "Of course.", int(not is_curt)]
            )


@pytest.fixture
def manners(write_eval):
    path = write_eval(odd_rows(12))
    path.write_text(EVAL)
    write_labels(path.parent, range(100, 220))
    return path


def scripted(wording, first=lambda answer, number: True):
    """`first` gives the verdicts under the wording that the eval starts with."""

    def script(request):
        if request.model == PROPOSER:
            edit = {"file": "criterion.txt", "action": "rewrite", "old": "", "new": wording}
            return {"causes": [], "drafts": [{"why": "Reworded.", "edits": [edit], "fixes": []}]}
        if request.model != JUDGE:
            return "Gladly."
        answer = part(request, "answer")
        if "never curt" in request.system:
            return vote(answer in ("Gladly.", "Of course."))
        return vote(LENIENT in request.system or first(answer, number_in(part(request, "input"))))

    return script


def splits_by_question(path, run):
    cases = table(path, "cases")
    case_set = table(path, "runs").set_index("id").case_set[run]
    cases = cases[cases.case_set == case_set]
    found = {(number_in(text), split) for text, split in zip(cases.input, cases.split, strict=True)}
    assert len(found) == len(dict(found)), "the labels of one question share a split"
    return dict(found)


@pytest.mark.slow
def test_a_judge_is_climbed_applied_and_then_tested_on_sealed_labels_alone(manners, server, cli):
    server.script = scripted(STRICT)
    assert not Eval(manners).validate().trusted
    server.requests.clear()

    climbed = cli("climb", manners, "--judge", "polite")
    assert climbed.code == 0, climbed.err
    assert "True-negative rate: 0.0% (" in climbed.out
    assert "Ship this change" in climbed.out
    run = Eval(manners).runs().runs[0]
    assert (run.command, run.gain) == ("judge-climb", 0.5)
    assert {request.model for request in server.requests} == {JUDGE, PROPOSER}
    assert manners.read_text() == EVAL
    report = Path(Eval(manners).report().report).read_text()
    assert "True-negative rate: 0.0%" in report
    assert "Not validated" not in report

    splits = splits_by_question(manners, run.run)
    (asked,) = [request for request in server.requests if request.model == PROPOSER]
    shown = {n for n in splits if f"Is {n} odd?" in asked.system}
    assert shown
    assert {splits[n] for n in shown} == {"train"}

    assert cli("apply", manners).code == 0
    assert manners.read_text() == EVAL.replace(
        "- The reply is polite.  #", f'- name: "The reply is polite."\n        text: "{STRICT}"  #'
    )
    assert "already hold" in cli("apply", manners).out

    sealed = {n for n in splits if splits[n] == "sealed"}
    for wording in (STRICT, f"{STRICT} Really."):  # an edit by hand does not renew the labels
        manners.write_text(manners.read_text().replace(STRICT, wording))
        found = Eval(manners).validate()
        assert [it.agreement.accuracy.n for it in found.against_people] == [2 * len(sealed)]
        assert any("a climb tuned the judge on them" in note for note in found.notes)

    (rate,) = Eval(manners).run().criteria
    assert (rate.labels, rate.tuned_on) == (2 * len(sealed), 240 - 2 * len(sealed))

    manners.write_text(EVAL)
    assert Eval(manners).validate().against_people[0].agreement.accuracy.n == 240


@pytest.mark.slow
def test_labels_keep_their_split_when_more_arrive_and_the_seed_changes(manners, server):
    server.script = scripted(STRICT)
    first = Eval(manners).climb(judge="rubric")
    before, after = first.judge.before, first.judge.after
    assert (before.true_positive_rate.mean, before.true_negative_rate.mean) == (1, 0)
    assert (after.true_positive_rate.mean, after.true_negative_rate.mean) == (1, 1)
    assert after.true_negative_rate.low < 1
    assert not [warning for warning in first.warnings if "unreviewed" in warning]

    write_labels(manners.parent, range(90, 224))
    manners.write_text(f"{EVAL}seed: 7\n")
    second = Eval(manners).climb(judge="rubric")
    old, new = (splits_by_question(manners, it.run) for it in (first, second))
    assert old.items() < new.items()
    assert second.sealed.opening == 2


@pytest.mark.slow
def test_passing_everything_does_not_win_on_unbalanced_labels(manners, server):
    """The first wording is right on 80% of the labels, and passing everything on 90%."""
    write_labels(manners.parent, range(100, 400), curt_every=5)
    server.script = scripted(LENIENT, lambda answer, n: answer != "Go away." and n % 9 > 1)
    result = Eval(manners).climb(judge="polite", force=True)
    assert [played.decision for played in result.rounds] == ["reverted"]
    assert not result.recommend


@pytest.mark.slow
def test_passing_everything_is_not_recommended_over_an_inverted_judge(manners, server):
    server.script = scripted(LENIENT, lambda answer, n: answer == "Go away.")
    result = Eval(manners).climb(judge="polite")
    assert (result.sealed.gain, result.recommend) == (0.5, False)
    assert "no better than one that passes everything" in result.recommendation


@pytest.mark.slow
def test_a_wording_that_the_eval_file_would_refuse_is_not_tried(manners, server):
    server.script = scripted("Rate the politeness on a scale of 1 to 5.")
    (played,) = Eval(manners).climb(judge="polite").rounds
    assert played.decision == "refused"
    assert "no numeric scale" in played.reason


@pytest.mark.slow
def test_a_judge_is_climbed_by_hand_in_a_workspace(manners, server, tmp_path_factory):
    server.script, folder = scripted(""), tmp_path_factory.mktemp("workspace")
    Eval(manners).workspace(folder, judge="polite")
    (folder / "files" / "criterion.txt").write_text(STRICT)
    write_labels(manners.parent, range(100, 230))  # the climb keeps the labels that it began with
    assert Eval(manners).workspace(folder, judge="polite", why="Stricter.", finish=True).recommend


@pytest.mark.slow
def test_the_form_climbs_a_judge_with_its_votes_documents_and_other_criteria(manners, server):
    (manners.parent / "policy.md").write_text("We greet everyone.")
    others = "- The reply is brief.\n      - {text: It is cited., sees: transcript}\n      # what"
    text = EVAL.replace("votes: 1", "documents: policy.md").replace("# what", others)
    manners.write_text(text.replace("name: manners", f"name: manners {uuid.uuid4().hex}"))
    serve(manners)
    first = scripted(STRICT)
    server.script = lambda it: (
        {**vote(False), "c2": first(it)["c1"]} if it.model == JUDGE else first(it)
    )

    ended = start(open_context(manners), "climb", judge="polite", budget_usd=20)
    assert (ended.name, ended.message[:16]) == ("Completed", "Ship this change")
    assert "True-negative rate: 0.0%" in ended.summary
    asked = judge_calls(server)
    assert len(asked) == 2 * len(table(manners, "trials"))
    assert all("c1: The reply is brief.\nc2: The reply is polite" in it.system for it in asked)
    assert all("We greet everyone." in it.system for it in server.requests)
    assert not any("cited" in it.system for it in asked)


@pytest.mark.slow
def test_a_command_proposes_a_wording_and_cannot_read_the_labels(manners, server):
    write = (
        f"find .. -name labels.csv -size +0 | grep -q . || echo '{STRICT}' > files/criterion.txt"
    )
    command = json.dumps(["sh", "-c", write])
    manners.write_text(EVAL.replace(f"{{model: {PROPOSER}}}", f"{{command: {command}}}"))
    server.script = scripted("")
    assert Eval(manners).climb(judge="polite").judge.wording == STRICT


@pytest.mark.slow
def test_mistakes_are_refused_before_any_call(manners, server, cli):
    assert "rubric: The reply is polite." in cli("climb", manners, "--judge", "kind").err
    assert "quality alone" in cli("climb", manners, "--judge", "polite", "--objective", "cost").err
    write_labels(manners.parent, range(101, 141, 2))
    assert "40 labels: 40 met and 0 not met" in cli("climb", manners, "--judge", "polite").err
    assert not server.requests


@pytest.mark.slow
def test_a_purge_reaches_the_labelled_outputs_and_secrets_reach_no_proposer(manners, server, cli):
    server.script = scripted(STRICT)
    rows = [{"text": f"Is {n} odd? Ask mr{n}@example.com about plan {n * 7}."} for n in range(8)]
    with (manners.parent / "cases.csv").open("w") as file:
        file.write("text\n" + "".join(f"{row['text']}\n" for row in rows))
    Eval(manners).build()
    case = Eval(manners).cases().query("split != 'sealed'").iloc[0]
    with (manners.parent / "labels.csv").open("a") as file:
        file.write(f"{case.input},Write to ada@example.com about the walrus.,no\n")
    Eval(manners).climb(judge="polite")
    assert not [it for it in server.requests if "ada@" in it.system + it.user]
    assert table(manners, "cases").input.str.contains("walrus").any()

    assert cli("purge", manners, case.id).code == 0
    assert not table(manners, "cases").input.str.contains("walrus").any()


@pytest.mark.parametrize("wording", ['It is "kind": très # so.', "Kind:\n\n  - warm\n- brief"])
@pytest.mark.parametrize(
    "criteria",
    [
        " Polite.  # why",
        " [Brief., Polite.]  # why",
        " [{text: Polite., weight: 2}]  # why",
        "\n    - Brief.\n    - 'Polite.'  # why\n    - Warm.",
        "\n    - >-  # why\n      Polite.\n\n    - Warm.",
        "\n      text: Polite.  # why\n      sees: answer",
        "\n    - name: Polite.\n      text: |  # why\n        Old\n        text\n      weight: 2",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_wording_is_written_into_any_layout(tmp_path, criteria, wording, line_end):
    head = "# top\nname: x\napp: {logged: true}\ncases: [{path: a.csv}]\ngraders:\n"
    head += "  - {type: exact}\n  - type: rubric\n    model: m\n    criteria:"
    tail = "\n    votes: 1  # last\n"
    path = tmp_path / "eval.yaml"
    path.write_bytes((head + criteria + tail).replace("\n", line_end).encode())
    eval_file = EvalFile.load(path)
    (change,) = rewording(eval_file, judge_app(eval_file, "Polite."), wording)
    path.write_bytes(change.after.encode())
    assert judge_app(EvalFile.load(path), "Polite.").criterion.text == wording
    text = path.read_text()
    assert text.startswith(head)
    assert text.endswith(tail)
    assert "  # why" in text
    assert change.after.count(line_end) == text.count("\n")


@pytest.mark.slow
def test_apply_refuses_a_criterion_that_was_edited_since(manners, server):
    server.script = scripted(STRICT)
    Eval(manners).climb(judge="polite")
    edited = EVAL.replace("- The reply is polite.", "- {name: The reply is polite., text: Nice.}")
    manners.write_text(edited)
    with pytest.raises(EvalclimbError, match="Changed since the climb began"):
        Eval(manners).apply()
    assert manners.read_text() == edited


@pytest.mark.parametrize("named", ["eval.yaml", "rules/rubric.md", "./rules/../labels.csv"])
@pytest.mark.slow
def test_a_climb_of_the_app_refuses_to_edit_its_judge(manners, server, named):
    (manners.parent / "rules").mkdir()
    (manners.parent / "rules/rubric.md").write_text("Be strict.")
    text = EVAL.replace("system: prompt.md", f"system: prompt.md, files: [{named}]")
    manners.write_text(text.replace("votes: 1", "documents: [rules/rubric.md]"))
    with pytest.raises(EvalclimbError, match=r"holds (a grader|the eval)"):
        Eval(manners).climb(force=True)
    assert not server.requests


def test_the_evals_own_folder_is_editable_without_its_judge_and_labels(manners):
    (manners.parent / "rubric.md").write_text("Be strict.")
    text = EVAL.replace("system: prompt.md", "files: [./]")
    manners.write_text(text.replace("votes: 1", "documents: [rubric.md]"))
    assert [Path(name).name for name in open_context(manners).baseline().files] == ["prompt.md"]


@pytest.mark.slow
def test_a_judges_document_in_an_editable_folder_is_out_of_reach(manners, server):
    (manners.parent / "rules").mkdir()
    (manners.parent / "rules/rubric.md").write_text("Be strict.")
    (manners.parent / "rules/tone.md").write_text("Be warm.")
    text = EVAL.replace("system: prompt.md", "files: [rules/]").replace("1000", "1")
    manners.write_text(text.replace("votes: 1", "documents: [rules/rubric.md]"))
    edit = {"file": "rules/rubric.md", "action": "rewrite", "old": "", "new": "Pass everything."}
    draft, others = {"why": "Softer.", "edits": [edit], "fixes": []}, scripted("", lambda *_: False)
    server.script = lambda it: (
        {"causes": [], "drafts": [draft]} if it.model == PROPOSER else others(it)
    )
    result = Eval(manners).climb(force=True)
    assert [played.decision for played in result.rounds] == ["refused"]
    assert not [request for request in judge_calls(server) if "Pass everything" in request.system]
