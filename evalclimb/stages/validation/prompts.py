"""Shows users exactly what their judges are sent."""

from collections.abc import Sequence
from typing import Any

from evalclimb.engine.context.snapshot import Snapshot
from evalclimb.engine.graders.judge import documents
from evalclimb.engine.graders.pairwise import PairwiseVote, pairwise_prompt
from evalclimb.engine.graders.probes import shuffled
from evalclimb.engine.graders.rubric import rubric_prompts, vote_shape
from evalclimb.engine.graders.specs import applies, eval_graders, judges
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Message, Output
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.graders import PairwiseSpec, RubricSpec

_ANSWER = "(the app's answer)"
_OUTPUT = Output(
    answer=_ANSWER,
    transcript=(Message(role="assistant", text=_ANSWER),),
    context=("(each retrieved passage)",),
)


class JudgePrompt(Frozen):
    grader: str
    model: str
    system: str
    user: str
    json_schema: dict[str, Any]


class JudgePrompts(Result):
    prompts: list[JudgePrompt]


def example_prompts(eval_file: EvalFile, snapshot: Snapshot, cases: Sequence[Case]) -> JudgePrompts:
    if not judges(eval_file.spec.graders):
        raise InputError(
            f"{eval_file.path}: graders: none is a judge, so there is no prompt to show."
        )
    order, shown = shuffled(cases, eval_file.spec.seed), []
    for name, spec in eval_graders(eval_file.spec.graders).items():
        case = next((c for c in order if applies(spec, c)), Case(id="", input="(the input)"))
        case = case.model_copy(update={"expected": case.expected or "(the expected answer)"})
        if isinstance(spec, RubricSpec):
            asks = [
                (p, vote_shape(len(c)))
                for c, p in rubric_prompts(spec, documents(snapshot, spec), case, _OUTPUT)
            ]
        elif isinstance(spec, PairwiseSpec):
            asks = [
                (
                    pairwise_prompt(spec, documents(snapshot, spec), case, _ANSWER, "(its rival)"),
                    PairwiseVote,
                )
            ]
        else:
            continue
        shown += [
            JudgePrompt(
                grader=name,
                model=spec.model,
                system=prompt.system,
                user=prompt.messages[0].text,
                json_schema=shape.model_json_schema(),
            )
            for prompt, shape in asks
        ]
    return JudgePrompts(prompts=shown)
