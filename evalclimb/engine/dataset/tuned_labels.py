"""What climbs of a judge have done with people's labels: their splits, and which are used up."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evalclimb.engine.dataset.case_sets import load_cases
from evalclimb.engine.dataset.criteria import former_names, named_criteria
from evalclimb.engine.dataset.human_labels import HumanLabel
from evalclimb.engine.dataset.reviews import OVERALL
from evalclimb.engine.graders.text import normalise
from evalclimb.ground.base.case import SPLITS, Case, Split, case_id
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.spec.graders import Graders
from evalclimb.ground.spec.judge_app import WORDING
from evalclimb.ground.store.history import History
from evalclimb.ground.store.runs import JUDGE_CLIMB, Run, load_variants

LABELLED_FILE = "labelled.json"
"""The fixture in which a case of a judge's climb holds its `LabelledOutput`."""
TIES = "ties"
"""The key of its `metadata` that holds the `ties` of the case that was labelled."""


class LabelledOutput(Frozen):
    case: Case
    output: Output


def ties(case: Case) -> list[str]:
    """Returns what keeps the labels of a case in one split: its group, and then its input.

    A row of a label file has no group until its input becomes a case.
    """
    asked = case_id(normalise(case.subject), case.history, attachments=case.attachments)
    return [case.group or asked, asked]


def label_splits(history: History, climbs: Iterable[Run]) -> dict[str, Split]:
    """Returns the split of each tie in these climbs. If it has had two, the more exposed holds."""
    splits: dict[str, Split] = {}
    for case_set in {climb.case_set for climb in climbs}:
        for case in load_cases(history.store, case_set):
            for tie in str(case.metadata[TIES]).split():
                splits[tie] = min(case.split, splits.get(tie, "sealed"), key=SPLITS.index)
    return splits


class Tuning(NamedTuple):
    """By the name of a criterion, the ties of the labels that its wording was tuned on."""

    seen: dict[str, set[str]]

    def leaves(self, labels: Mapping[str, Sequence[HumanLabel]]) -> dict[str, list[HumanLabel]]:
        """Returns the labels that can still test the judge. `OVERALL` rests on every criterion."""
        seen = self.seen | {OVERALL: set().union(*self.seen.values())}
        return {
            name: [it for it in given if not seen.get(name) or seen[name].isdisjoint(ties(it.case))]
            for name, given in labels.items()
        }


def tuning(history: History, graders: Graders) -> Tuning:
    """A climb has tuned a criterion unless that still reads as it did when the climb began.

    So its labels stay used up if the winner is then edited by hand, or renamed.
    """
    seen: dict[str, set[str]] = {}
    climbs = history.runs(JUDGE_CLIMB)
    texts = {each.name: each.criterion.text.strip() for each in named_criteria(graders)}
    renamed = former_names(history, graders) if climbs else {}
    for climb in climbs:
        variants, name = load_variants(history.store, climb.id), str(climb.options["criterion"])
        start = variants.pop(climb.baseline).files[WORDING].strip()
        drafts = {variant.files[WORDING].strip() for variant in variants.values()}
        name = renamed.get(name, name)
        tuned = [
            criterion
            for criterion, text in texts.items()
            if text in drafts or (drafts and criterion == name and text != start)
        ]
        splits = label_splits(history, [climb]) if tuned else {}
        unsealed = {tie for tie, split in splits.items() if split != "sealed"}
        for criterion in tuned:
            seen.setdefault(criterion, set()).update(unsealed)
    return Tuning(seen)
