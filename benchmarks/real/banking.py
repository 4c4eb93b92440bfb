"""Climbs the 8-queue Banking77 task from a plain prompt, on SmolLM3-3B."""

from pathlib import Path

from benchmarks.real.banking_task import MODEL, PLAIN_PROMPT, QUEUES, tickets
from benchmarks.real.climbing import climb_and_show, options


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--control", action="store_true", help="patches that carry no information")
    parser.add_argument("--budget", type=int, default=720, help="calls, the sealed ones included")
    given = parser.parse_args()
    control = {"python": f"{Path(__file__).with_name('control.py')}:propose"}
    climb_and_show(
        given.out / f"banking{'-control' * given.control}-{given.budget}-{given.seed}",
        given.resume,
        PLAIN_PROMPT,
        [{"input": t.text, "expected": t.queue, "split": t.split} for t in tickets(given.seed)],
        app={"model": f"local:{MODEL}", "system": "prompt.md", "labels": list(QUEUES)},
        graders=[{"type": "exact"}],
        seed=given.seed,
        climb={
            "min_gain": 0.15,
            "drafts": 1,
            "budget_calls": given.budget,
            "proposer": control if given.control else None,
        },
    )


if __name__ == "__main__":
    main()
