"""What the rubric and the pairwise judge share: asking, and accounting for the replies."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field

from evalclimb.errors import CallError, TransientError
from evalclimb.models.model import Model, Prompt, Reply
from evalclimb.models.structured import MalformedReplyError, ask
from evalclimb.spec.section import ModelSpec
from evalclimb.trials.trial import Verdict

Shape = TypeVar("Shape", bound=BaseModel)
_LOCAL_TOKENS_PER_FINDING = 200
# Asked for, but not checked: a longer quote is no reason to lose a verdict.
Evidence = Annotated[str, Field(json_schema_extra={"maxLength": 100})]


@dataclass(frozen=True)
class Judge:
    spec: ModelSpec
    model: Model

    async def decide(self, question: Callable[["Hearing"], Awaitable[Verdict]]) -> Verdict:
        """A reply that is no verdict is a grader error. Raw replies are kept either way."""
        hearing = Hearing(self)
        try:
            verdict = await question(hearing)
        except TransientError:
            raise
        except MalformedReplyError as error:
            hearing.replies.append(error.reply)
            verdict = Verdict(passed=None, reason=f"the judge gave no verdict: {error}")
        except CallError as error:
            verdict = Verdict(passed=None, reason=f"the judge failed: {error}")
        details = verdict.details if isinstance(verdict.details, dict) else {}
        costs = [reply.cost_usd for reply in hearing.replies]
        return verdict.model_copy(
            update={
                "details": details | {"replies": [reply.text for reply in hearing.replies]},
                "cost_usd": None if None in costs else sum(filter(None, costs), 0.0),
            }
        )

    def max_tokens(self, findings: int) -> int:
        if self.spec.is_local:
            return _LOCAL_TOKENS_PER_FINDING * findings
        # Thinking counts against the limit.
        return 16_000 if self.spec.effort in ("high", "xhigh", "max") else 4096


@dataclass
class Hearing:
    """A judge's calls about one output."""

    judge: Judge
    replies: list[Reply] = field(default_factory=list)

    async def ask(self, prompt: Prompt, shape: type[Shape], findings: int = 1) -> Shape:
        limited = prompt.model_copy(update={"max_tokens": self.judge.max_tokens(findings)})
        value, reply = await ask(self.judge.model, limited, shape)
        self.replies.append(reply)
        return value
