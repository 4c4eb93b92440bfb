"""The words that a reader may not know, explained in the section that first uses them."""

import re

from markupsafe import Markup

# Each term, a pattern for its uses, and what it means.
_TERMS = (
    ("Case", "cases?", "one test input, often with the answer that is expected."),
    ("Trial", "trials?", "one attempt of the app at one case. A case may get several."),
    (
        "Score",
        "scores?",
        "the share of trials that pass, or their mean credit if an answer can be partly right.",
    ),
    ("Points", "points", "percentage points: from 60% to 65% is 5 points."),
    ("Significant", "significant(?:ly)?", "larger than chance alone is likely to produce."),
    ("Interval", "intervals?", "the range that likely holds the true figure."),
    ("Noise", "noise(?! floor)", "differences that chance alone makes."),
    ("Sealed cases", "sealed", "kept apart until a climb ends, so that they measure it fairly."),
    ("Train cases", "train", "those that a climb reads to write its changes."),
    ("Held-out cases", "held-out", "hidden from a change's author, and used to test the change."),
    (
        "Fresh inputs",
        "fresh (?:inputs?|traffic)",
        "real requests that played no part in the climb.",
    ),
    ("Pair", "pairs?", "the old and the new answer to one input, labelled without knowing which."),
    ("Climb", "climbs?", "a search for a better app, in rounds that each try one change."),
    ("Variant", "variants?", "one version of the app: its prompt, files and model."),
    ("Proposer", "proposer", "the model or program that writes the changes, which are patches."),
    ("Baseline", "baseline", "the version or run that others are measured against."),
    ("Rerun", "rerun", "a second run in the same night, to rule out bad luck."),
    (
        "Fixed, broken",
        "broke|broken",
        "went from mostly failing to mostly passing, or the reverse.",
    ),
    ("Latency", "latency", "how long the app takes to answer."),
    ("Tokens", "tokens", "the pieces of text by which a model's work is counted."),
    ("Margin", "margin", "how much of the score may be given up for a saving."),
    ("Noise floor", "noise floor", "the smallest gain that these cases can tell from chance."),
    ("Overfit", "overfit\\w*", "better on train and not on held-out, so the change was undone."),
    ("Screening", "screening", "a short trial of several changes, to drop the weak ones early."),
    ("Grader", "graders?", "the check, in code or by a model, that says if an answer is right."),
    ("Judge", "(?:the|a|second) judge", "a grader that is a model."),
    ("Guardrail", "guardrails?", "a check that a change must not make worse."),
    ("Must-pass case", "must.pass", "one that has to pass, whatever the score."),
    ("True-positive rate", "true-positive", "how often the judge passes what people passed."),
    ("True-negative rate", "true-negative", "how often the judge fails what people failed."),
    ("Gate", "gates?", "a check of the eval before a climb starts. A forced one was overruled."),
    ("Canary", "canary", "a test that an edit to the files really reaches the app."),
    ("Gaming", "gaming", "pleasing the graders without giving better answers."),
    ("Kappa", "kappa", "agreement beyond chance: 0 is none, and 1 is complete."),
    ("Unscored", "unscored", "a trial with no result, as after an outage. It counts for nothing."),
    ("Synthetic cases", "synthetic", "those that a model wrote."),
    ("Flaky", "flaky", "passes in some trials and fails in others."),
    ("Drift", "drift", "a judge now grades the same answers differently."),
    ("Case mix", "case mix", "the set of cases has changed, so scores may move for that alone."),
)
# Users' own words, in a case or a line of a diff, are no uses of our terms.
_NOT_PROSE = re.compile(
    r"<(script|code|pre|bdi)\b.*?</\1>|<div[^>]* data-sign=.*?</div>|<[^>]*>", re.DOTALL
)


class Glossary:
    """One for each page, since it remembers what has been explained."""

    def __init__(self) -> None:
        self._unexplained = list(_TERMS)

    def new_in(self, section: Markup) -> list[tuple[str, str]]:
        """Returns the terms that this section is the first to use, each with its meaning."""
        prose = _NOT_PROSE.sub(" ", section)
        used = [it for it in self._unexplained if re.search(rf"\b(?:{it[1]})\b", prose, re.I)]
        self._unexplained = [it for it in self._unexplained if it not in used]
        return [(term, meaning) for term, _, meaning in used]
