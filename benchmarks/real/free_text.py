"""The general proposer on a free-text task: short answers to Natural Questions, on SmolLM3-3B.

The questions and accepted answers are those of NQ301 (Kamalloo et al., 2023; MIT).
"""

import csv
import random
from collections import defaultdict

from benchmarks.real.banking_task import MODEL, public_data
from benchmarks.real.climbing import climb_and_show, options

PLAIN_PROMPT = "Answer the user's question in one sentence.\n"
SPLITS = ["train"] * 32 + ["heldout"] * 32 + ["sealed"] * 56


def questions(seed: int) -> list[dict[str, object]]:
    """An answer counts if it is one that the data set's annotators accepted."""
    accepted = defaultdict(list)
    with (public_data() / "nq301" / "NQ301_human.tsv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["Acceptable?"] == "Yes":
                accepted[row["Question"]].append(row["Model answer"])
    drawn = random.Random(seed).sample(sorted(accepted), len(SPLITS))
    return [
        {"input": question, "expected": sorted(accepted[question], key=len), "split": split}
        for question, split in zip(drawn, SPLITS, strict=True)
    ]


def main() -> None:
    given = options(__doc__).parse_args()
    climb_and_show(
        given.out / f"free-text-{given.seed}",
        given.resume,
        PLAIN_PROMPT,
        questions(given.seed),
        app={"model": f"local:{MODEL}", "system": "prompt.md", "max_tokens": 96},
        graders=[{"type": "exact", "ignore": ["spacing", "punctuation", "articles"]}],
        seed=given.seed,
        climb={"min_gain": 0.2, "drafts": 1, "max_rounds": 2},
    )


if __name__ == "__main__":
    main()
