"""One round's drafting: what its proposer is told, and what its patches must pass."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from evalclimb.errors import CallError, TransientError
from evalclimb.project import RunRef
from evalclimb.proposers.brief import Brief, Goal, Proposer, RefusalError, Refused, Tried
from evalclimb.proposers.checks import Checks
from evalclimb.proposers.choose import proposer_spec
from evalclimb.proposers.copying import CopiedError, Sources
from evalclimb.proposers.draft import DRAFTS, Draft
from evalclimb.proposers.evidence import labels_of, train_evidence
from evalclimb.store.runs import load_variants, save_variant
from evalclimb.trials.stored import run_cases
from evalclimb.variant import Patch

Offer = Patch | Refused


async def offer(proposer: Proposer, brief: Brief) -> Offer | None:
    """A reply that is cut off or holds no patch is a refused draft, and the climb goes on."""
    try:
        return await proposer.propose(brief)
    except TransientError:
        raise
    except (CallError, RefusalError) as error:
        return Refused(patch=None, reason=f"Proposer error: {error}")


@dataclass(frozen=True)
class Drafting:
    ref: RunRef
    brief: Brief
    checks: Checks

    @classmethod
    def load(
        cls,
        ref: RunRef,
        round_: int,
        incumbent: str,
        tried: Sequence[Tried],
        goal: Goal,
        rejected: Collection[str],
    ) -> Self:
        cases, variants = run_cases(ref).values(), load_variants(ref.store, ref.run)
        parent, declared = variants[incumbent], ref.project.spec.app.labels
        examples = [item.example() for item in train_evidence(ref, cases, incumbent) if item.scored]
        earlier = [draft for draft in ref.store.read(DRAFTS, ref.run) if draft.round < round_]
        brief = Brief(
            files=parent.files,
            failures=[example for example in examples if example.pass_rate < 1],
            passes=[example for example in examples if example.pass_rate == 1],
            labels=labels_of(declared, examples),
            tried=list(tried),
            refused=[
                Refused(patch=draft.patch, reason=draft.refusal)
                for draft in earlier
                if draft.refusal and not draft.withheld
            ],
            goal=goal,
            round=round_,
        )
        # A patch that lost on one model or effort may still win on another.
        alike = {
            name
            for name, variant in variants.items()
            if name in rejected and (variant.model, variant.effort) == (parent.model, parent.effort)
        }
        reverted = [draft.patch for draft in earlier if draft.patch and draft.variant in alike]
        max_growth = proposer_spec(ref.project).max_growth
        checks = Checks(parent, Sources(cases, declared), max_growth, rejected, reverted)
        return cls(ref, brief, checks)

    def check(self, number: int, offered: Offer) -> Draft:
        """Saves the variant of a patch that passes."""
        draft = Draft(run=self.ref.run, round=self.brief.round, number=number)
        if isinstance(offered, Refused):
            return draft.model_copy(update={"refusal": offered.reason})
        try:
            variant = self.checks.admit(offered)
        except CopiedError as copied:
            return draft.model_copy(update={"refusal": str(copied), "withheld": copied.withheld})
        except RefusalError as refusal:
            return draft.model_copy(update={"patch": offered, "refusal": str(refusal)})
        save_variant(self.ref.store, self.ref.run, variant)
        return draft.model_copy(update={"patch": offered, "variant": variant.id})
