"""The propose tasks under real Prefect, with a scripted model: a test double, not a proposer."""

import asyncio
import json

import pytest
from prefect import flow

from evalclimb.conversation import Message
from evalclimb.errors import InputError
from evalclimb.flows.build import build
from evalclimb.models.model import Reply
from evalclimb.project import Project
from evalclimb.proposers.brief import Brief, Example, Tried
from evalclimb.proposers.excerpts import excerpts
from evalclimb.proposers.labels import LabelProposer
from evalclimb.proposers.python import PythonProposer
from evalclimb.store.runs import load_variants
from evalclimb.tasks.propose import draft
from evalclimb.tasks.runs import start_run
from evalclimb.tasks.score import score
from evalclimb.trials.stored import run_cases
from evalclimb.trials.trial import TrialKey
from tests.evals import number_in, parity
from tests.scripted import Fail, Say

OPUS = "claude-opus-5-6"
SPLITS = ("train", "heldout", "sealed")
ROWS = [
    {"text": f"Please tell me: is {n} odd? Ref {split}{n}x", "answer": parity(n), "part": split}
    for n in range(30)
    for split in [SPLITS[n % 3]]
]


def proposal(new, old="", file="prompt.md", fixes=(1,)):
    edits = [{"file": file, "old": old, "new": new}]
    return {"causes": [{"cause": "c", "failures": [1]}], "why": "w", "edits": edits, "fixes": fixes}


@pytest.fixture
def drafts(prefect, server, write_eval):
    """Scores every case with an app that always says yes, then drafts each round given."""

    def run(replies, count=1, rounds=(1,), answer=lambda _: "yes", proposer=None, **sections):
        server.script = lambda r: replies.pop(0) if r.model == OPUS else answer(r)
        climb = {"proposer": proposer or {"model": OPUS}}
        project = Project.load(write_eval(ROWS, climb=climb, **sections))

        @flow
        async def drafting():
            await build(project)
            ref = await start_run(project, "climb")
            baseline = project.baseline().id
            await score(ref, "all", [TrialKey(baseline, case, 0) for case in run_cases(ref)])
            return ref, [await draft(ref, n, baseline, [], count, "quality", set()) for n in rounds]

        run.ref, found = asyncio.run(drafting())
        run.asked = [request.user for request in server.requests if request.model == OPUS]
        return found[0] if len(found) == 1 else found

    return run


def test_a_model_reads_failures_reasons_and_passes_and_patches_any_declared_file(drafts):
    app = {"model": "claude-haiku-5-5", "system": "prompt.md", "files": ["skill.md"]}
    reply = proposal("Halve it first.", "Guess.", "skill.md", fixes=(1, 99))
    [found] = drafts([reply], app=app, files={"skill.md": "Guess.\n"})
    [asked] = drafts.asked
    assert "Failures (5 of 10 cases failed)" in asked
    assert "the answer is not 'no'" in asked
    assert "Passes, for contrast" in asked
    assert "heldout" not in asked and "sealed" not in asked
    [fixed] = found.patch.fixes
    assert (
        f'{{"number": 1, "input": "{run_cases(drafts.ref)[fixed].input}"'
        in asked.split("Failures")[1]
    )
    files = load_variants(drafts.ref.store, drafts.ref.run)[found.variant].files
    assert files == {"prompt.md": "Answer briefly.\n", "skill.md": "Halve it first.\n"}


def test_a_bad_edit_gets_one_repair_attempt_and_no_more(drafts):
    bad = proposal("x", old="not there")
    [repaired], [refused] = drafts([bad, proposal("Halve it."), bad, bad], rounds=(1, 2))
    assert repaired.variant and not repaired.refusal
    assert "`old` text is not in prompt.md" in drafts.asked[1]
    assert refused.variant is None and "not in prompt.md" in refused.refusal
    assert len(drafts.asked) == 4


def test_a_cut_off_or_unparseable_proposal_is_a_proposer_error(drafts):
    [found] = drafts([Say(json.dumps(proposal("Halve it.")), stop_reason="max_tokens"), "{}"])
    assert found.variant is None and found.refusal.startswith("Proposer error")


def test_rate_limits_are_retried_and_a_stored_round_makes_no_further_call(drafts):
    limited = Fail(429, {"retry-after": "0"})
    first, again = drafts([limited, limited, proposal("Halve it.")], rounds=(1, 1))
    assert first == again and first[0].variant
    assert len(drafts.asked) == 3


def test_drafts_aim_at_different_causes_and_equal_ones_count_once(drafts):
    found = drafts([proposal("Halve it."), proposal("Halve it."), proposal("Count.")], count=3)
    assert len(found) == 2
    assert len({asked.split("Your task")[1] for asked in drafts.asked}) == 3


def test_a_rate_limited_trial_is_no_failure(drafts):
    def app(request):
        return Fail(429, {"retry-after": "0"}) if number_in(request.user) == 6 else "yes"

    drafts([proposal("Halve it.")], answer=app, faults={"retries": 0, "backoff_s": 0})
    assert "Failures (4 of 9 cases failed)" in drafts.asked[0]
    assert "train6x" not in drafts.asked[0]


def test_a_proposer_hears_nothing_of_a_refusal_that_concerns_a_sealed_case(drafts):
    [first], _ = drafts([proposal(ROWS[2]["text"]), proposal("Halve it.")], rounds=(1, 2))
    assert first.refusal and first.patch is None
    assert len(drafts.asked) == 2
    assert "refused" not in drafts.asked[1]


def test_a_python_proposer_that_pastes_failures_is_refused_every_time(drafts):
    code = """
from evalclimb import Edit, Patch

async def propose(brief):
    assert len(brief.refused) == 5 * (brief.round - 1)
    case = brief.failures[brief.number]
    pasted = f"{case.input} {case.expected}"
    return Patch(why="", edits=[Edit(file="prompt.md", old="", new=pasted)])
"""
    rounds = drafts([], 5, (1, 2), proposer={"python": "p.py:propose"}, files={"p.py": code})
    assert [len(found) for found in rounds] == [5, 5]
    assert all(d.variant is None and "copies" in d.refusal for found in rounds for d in found)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def other(brief): ...", "has no function propose"),
        ("def propose(brief:", "SyntaxError"),
        ("def propose(brief): return brief.files['x']", "KeyError"),
        ("def propose(brief): return 'Be brief.'", "Return a Patch"),
    ],
)
def test_a_broken_python_proposer_is_bad_input(write_eval, code, message):
    project = Project.load(write_eval(files={"p.py": code}))
    with pytest.raises(InputError, match=message):
        asyncio.run(PythonProposer(project, "p.py:propose").propose(Brief(files={})))


def test_long_transcripts_are_trimmed_to_the_budget_and_keep_their_reasons():
    steps = tuple(Message(role="assistant", text=f"step {n} " * 50) for n in range(200))
    long = Example(id="a", input='Start "here"\n', transcript=steps, reasons=("never checked",))
    lines = excerpts([long] * 40, 3000)
    assert 1 < len(lines) < 40 and len("\n".join(lines)) <= 3000
    first = json.loads(lines[0])
    assert (first["input"], first["graders"]) == (long.input, "never checked")
    assert "step 0" in first["transcript"] and "step 199" in first["transcript"]


class Topics:
    async def complete(self, prompt):
        self.shown = prompt.messages[0].text
        return Reply(text='{"topics": ["big\\ncats", "big cats.", "Cat", "lions"]}')


def narrow(brief):
    model = Topics()
    return asyncio.run(LabelProposer(model, 2000, 100).propose(brief)), model


def test_the_narrow_proposer_describes_the_most_missed_label_and_then_moves_on():
    failures = [Example(id=f"c{n}", input=f"purr {n}", expected="CAT") for n in range(8)]
    failures += [Example(id=f"d{n}", input=f"woof {n}", expected="dog") for n in range(5)]
    brief = Brief(files={"p.md": "Sort.\n"}, labels=("cat", "dog", "eel"), failures=failures)
    patch, model = narrow(brief)
    assert patch.edits[0].new == "Messages about big cats, lions go to cat."
    assert model.shown.count("purr") == 6 and "woof" not in model.shown
    assert len(patch.fixes) == 8

    for change in ({"tried": [Tried(patch=patch)]}, {"number": 1}):
        assert "go to dog" in narrow(brief.model_copy(update=change))[0].edits[0].new
    assert narrow(brief.model_copy(update={"number": 2}))[0] is None
    kept = brief.model_copy(update={"files": {"p.md": "Messages about pets go to cat.\n"}})
    assert narrow(kept)[0].edits[0].new == "Messages about pets, big cats, lions go to cat."


def test_the_narrow_proposer_takes_the_labels_behind_half_of_the_misses_together():
    misses = {"ant": 1, "bee": 4, "cow": 3, "dog": 2, "eel": 2}
    failures = [
        Example(id=f"{label}{n}", input="noise", expected=label)
        for label, count in misses.items()
        for n in range(count)
    ]
    patch, _ = narrow(Brief(files={"p.md": ""}, labels=tuple(misses), failures=failures))
    assert [edit.new.split()[-1] for edit in patch.edits] == ["bee.", "cow."]
