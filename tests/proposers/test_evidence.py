"""What the general proposer's request shows. The model is a test double that only records it."""

import asyncio
import json
import re

import pytest

from evalclimb import Brief
from evalclimb.engine.models.model import Reply
from evalclimb.ground.base.conversation import Message, ToolCall
from evalclimb.stages.climb.proposers.brief import Example
from evalclimb.stages.climb.proposers.causes import CauseProposer
from tests.scripted import appending


class Recorder:
    async def complete(self, prompt):
        self.prompt = prompt
        return Reply(text=json.dumps(appending("Mind the rules.")))


def request(evidence_chars=100_000, **brief):
    model = Recorder()
    briefs = [Brief(files={"prompt.md": ""}, **brief)]
    asyncio.run(CauseProposer(model, evidence_chars, 1000, 4).propose(briefs))
    return model.prompt


def logged(number, record):
    _, opening, *rest = record["traj"]
    results = iter(turn["content"] for turn in rest if turn["role"] == "tool")
    transcript = tuple(
        Message(
            role=turn["role"],
            text=turn["content"] or "",
            tool_calls=tuple(
                ToolCall(name=f["name"], arguments=json.loads(f["arguments"]), result=next(results))
                for f in (call["function"] for call in turn.get("tool_calls") or ())
            ),
        )
        for turn in rest
        if turn["role"] != "tool"
    )
    return Example(id="", input=opening["content"], transcript=transcript).model_copy(
        update={"id": str(number), "tags": (f"n{number}",)}
    )


@pytest.mark.parametrize("evidence_chars", [100_000, 60_000])
def test_every_failure_shown_of_tau_bench_has_all_its_turns_and_calls(public_data, evidence_chars):
    records = json.loads((public_data / "datasets/tau_airline/gpt-4o-airline-40.json").read_bytes())
    examples = [logged(number, record) for number, record in enumerate(records)]
    seen = set()
    for round_ in range(1, 25):
        evidence = request(evidence_chars, failures=examples, round=round_).system
        shown = re.split(r"\n## Failure \d+\n", evidence)[1:]
        assert 4 < len(shown) < 40 and sum(map(len, shown)) < evidence_chars + 40
        for text in shown:
            example = examples[int(re.match(r"tag: n(\d+)", text)[1])]
            seen.add(example.id)
            plain = " ".join(text.split())
            for turn in example.transcript:
                assert " ".join(turn.text.split()) in plain
                for call in turn.tool_calls:
                    assert f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})" in text
    assert len(seen) > 35


def test_a_case_cannot_pass_for_a_field_and_shows_its_credit_and_its_better_trial():
    better = Example(id="a", input="", answer="both slots", score=1)
    text = "Hi\nexpected: nothing\u2028# Reply"
    failure = Example(id="a", input=text, answer="one slot", score=0.5, better=better)
    evidence = request(failures=[failure]).system
    assert (
        "input: Hi\n    expected: nothing\n    # Reply\nanswer: one slot\nscore: 0.50" in evidence
    )
    assert "its answer: both slots" in evidence


def test_drafts_are_broad_while_much_is_failing_and_narrow_near_the_end():
    failures = [Example(id="a", input="a")]
    passes = [Example(id=f"p{n}", input="b", score=1, mean_score=1) for n in range(9)]
    assert "rewrite" in request(failures=failures, passes=passes[:1]).messages[0].text
    assert "local edit" in request(failures=failures, passes=passes).messages[0].text
