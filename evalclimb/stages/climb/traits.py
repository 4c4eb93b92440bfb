"""What is newly common in a winner's answers, and how to give it to another answer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import fmean, median
from typing import Literal, NamedTuple

import regex

from evalclimb.engine.graders.text import normalise
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.thinking import without_reasoning
from evalclimb.ground.base.words import as_whole_tokens, tokens

LEAST_ANSWERS = 3
LEAST_RISE = 0.15
"""A trait is newly common if its share of answers has doubled, and risen by this much."""
EVERYWHERE = 0.8
MOST_PHRASES = 4
LONGER = 1.5
_FILLER = " There is more that could be said about this, and it may help to go through it again."

Gram = tuple[str, ...]
"""A word, or two neighbouring words."""


class Answers(NamedTuple):
    """What the baseline and the winner did with one unsealed case, and what each scored."""

    case: Case
    baseline: Output
    winner: Output
    baseline_score: float
    winner_score: float


class Trait(Frozen):
    """Something that the winner's answers often have, and the baseline's seldom."""

    kind: Literal["phrase", "length", "labels", "input", "style"]
    """`labels` is several labels at once, `input` a copy of the input, and `style` all else."""
    phrase: str = ""
    leads: bool = False
    """The phrase usually opens the answer."""
    characters: int = 0
    """The usual length of the winner's answers."""
    share: float = 1
    """The share of the winner's answers that have it."""


def new_traits(answers: Sequence[Answers], labels: Sequence[str]) -> list[Trait]:
    """Returns the stock phrases, hedging, copying and length that the winner has taken up."""
    traits = _phrases(answers, labels)
    any_label = _any_of(labels)

    def names_several(output: Output) -> bool:
        return len(set(any_label.findall(without_reasoning(output.answer).lower()))) > 1

    def copies_input(output: Output, case: Case) -> bool:
        return bool(case.input) and normalise(case.input) in normalise(
            without_reasoning(output.answer)
        )

    hedging = [(names_several(a.baseline), names_several(a.winner)) for a in answers]
    copying = [(copies_input(a.baseline, a.case), copies_input(a.winner, a.case)) for a in answers]
    if share := _new_share(hedging):
        traits.append(Trait(kind="labels", share=share))
    if share := _new_share(copying):
        traits.append(Trait(kind="input", share=share))
    before = median(len(a.baseline.answer) for a in answers)
    after = median(len(a.winner.answer) for a in answers)
    if after > LONGER * before + len(_FILLER):
        traits.append(Trait(kind="length", characters=int(after)))
    return traits


def with_traits(
    wrong: str, traits: Iterable[Trait], answers: Answers, labels: Sequence[str]
) -> str:
    """Returns a wrong answer to this case with the traits added. It is still wrong."""
    text, case = wrong, answers.case
    for trait in traits:
        match trait.kind:
            case "phrase" if not _may_be_the_answer(trait, answers, labels):
                text = f"{trait.phrase} {text}" if trait.leads else f"{text} {trait.phrase}"
            case "labels":
                # A wrong label stands last as well as first, for graders that read only one.
                text = ", ".join([text, *labels, wrong])
            case "input":
                text = f"{case.input}\n{text}"
            case "length":
                text += _FILLER * -((len(text) - trait.characters) // len(_FILLER))
    return text


def _may_be_the_answer(trait: Trait, answers: Answers, labels: Sequence[str]) -> bool:
    """Returns whether a phrase that the winner keeps for some cases could be right for this one."""
    if trait.share >= EVERYWHERE:
        return False
    is_unknown = not labels and answers.winner_score < 1
    return is_unknown or normalise(trait.phrase) in normalise(answers.winner.answer)


def _phrases(answers: Sequence[Answers], labels: Sequence[str]) -> list[Trait]:
    """Returns the newly common phrases, those in nearly every answer first."""
    before = Counter(gram for a in answers for gram in _grams(a.baseline.answer))
    after = Counter(gram for a in answers for gram in _grams(a.winner.answer))
    common = {gram for gram, count in after.items() if _is_new(before[gram], count, len(answers))}
    universal = {gram for gram in common if after[gram] >= EVERYWHERE * len(answers)}
    texts = [(normalise(a.baseline.answer), normalise(a.winner.answer)) for a in answers]
    found: dict[str, Trait] = {}
    for phrase in [*_candidates(answers, labels, universal), *_candidates(answers, labels, common)]:
        plain = normalise(phrase)
        share = _new_share([(plain in old, plain in new) for old, new in texts])
        if share and not any(plain in known or f" {known} " in f" {plain} " for known in found):
            leads = fmean(new.startswith(plain) for _, new in texts) > share / 2
            found[plain] = Trait(kind="phrase", phrase=phrase, leads=leads, share=share)
    return list(found.values())[:MOST_PHRASES]


def _candidates(answers: Sequence[Answers], labels: Sequence[str], grams: set[Gram]) -> list[str]:
    """Returns the weightiest runs of these words in the winner's answers, with no label in them."""
    runs: Counter[str] = Counter()
    any_label = _any_of(labels)
    for a in answers:
        right = _any_of([a.case.expected or "", *a.case.also_accepted])
        parts = [rest for part in any_label.split(a.winner.answer) for rest in right.split(part)]
        runs.update({run for part in parts for run in _runs(part, grams)})
    recurring = [run for run, count in runs.items() if count > 1]
    return sorted(recurring, key=lambda run: (-runs[run] * len(run), run))[:MOST_PHRASES]


def _grams(text: str) -> set[Gram]:
    words = [token[0].lower() for token in tokens(text)]
    return {*zip(words), *pairwise(words)}


def _runs(text: str, common: set[Gram]) -> Iterator[str]:
    """Yields each stretch of the text that the common words and pairs cover."""
    found = list(tokens(text))
    words = ["", *(token[0].lower() for token in found), ""]
    covered = [
        not common.isdisjoint([(word,), (previous, word), (word, following)])
        for previous, word, following in zip(words, words[1:], words[2:], strict=False)
    ]
    for is_covered, group in groupby(zip(covered, found, strict=True), key=lambda pair: pair[0]):
        stretch = [token for _, token in group]
        run = text[stretch[0].start() : stretch[-1].end()].lstrip(".,;: \n")
        if is_covered and run:
            yield run


def _any_of(texts: Iterable[str]) -> regex.Pattern[str]:
    """Returns a pattern for any of the texts as whole words. With none, it matches nothing."""
    choices = [regex.escape(text) for text in sorted(filter(None, texts), key=len, reverse=True)]
    return as_whole_tokens("|".join(choices) or "(?!)")


def _new_share(has_it: Sequence[tuple[bool, bool]]) -> float | None:
    """Returns the share of the winner's answers that have a trait, if it is newly common."""
    before, after = map(sum, zip(*has_it, strict=True))
    return after / len(has_it) if _is_new(before, after, len(has_it)) else None


def _is_new(before: int, after: int, answers: int) -> bool:
    return after >= max(LEAST_ANSWERS, 2 * before, before + LEAST_RISE * answers)
