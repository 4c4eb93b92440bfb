"""Plays the climb loop in memory, with a function for an app."""

from evalclimb.climb.board import Board
from evalclimb.climb.search import decide, is_stalled, limit_reached, play_round
from evalclimb.climb.state import Climb, Contender, Propose
from evalclimb.spec.climb import ClimbSpec
from evalclimb.trials.trial import Score, TrialKey


def board(part, size, **options):
    return Board([f"{part} {n}" for n in range(size)], **options)


def trial(key, found):
    """`found` is True, False, None for unscored, or a dict with `passed`, `cost` and metrics."""
    found = dict(found) if isinstance(found, dict) else {"passed": found}
    passed, cost = found.pop("passed"), found.pop("cost", 1.0)
    return Score(key, passed, "answered", found, cost, cost)


def fill(target, variant, outcomes, repeats=1):
    """Gives the cases of a board these outcomes."""
    target.record(
        [
            trial(TrialKey(variant, case, repeat), found)
            for case, found in zip(target.ids, outcomes, strict=True)
            for repeat in range(repeats)
        ]
    )


class Dry:
    """`app(variant, part, number)` gives an outcome; `drafts(round, parent)` gives candidates."""

    def __init__(self, app, drafts, /, sizes=(40, 20), state=None, **settings):
        self.app, self.drafts, self.keys = app, drafts, []
        train, heldout = board("train", sizes[0]), board("heldout", sizes[1])
        state = {"repeats": 1, "within": 0} | (state or {})
        self.climb = Climb(ClimbSpec(**settings), "base", train, heldout, **state)
        for split in (train, heldout):
            self.run(split, {"base": split["base"].attempts + 1})

    def run(self, target, wanted):
        keys = target.keys(wanted)
        self.keys += keys
        cases = [key.case_id.split() for key in keys]
        found = [
            self.app(k.variant, part, int(n)) for k, (part, n) in zip(keys, cases, strict=True)
        ]
        target.record(list(map(trial, keys, found)))

    def round(self):
        steps, answer = play_round(self.climb), None
        try:
            while True:
                step = steps.send(answer)
                if isinstance(step, Propose):
                    offered = self.drafts(len(self.climb.rounds) + 1, step.parent)
                    answer = [d if isinstance(d, Contender) else Contender(d) for d in offered]
                else:
                    self.run(step.board, step.wanted)
        except StopIteration as end:
            if end.value:
                self.climb.rounds.append(decide(self.climb, end.value))
                return self.climb.rounds[-1]
        return None

    def finish(self):
        while not (is_stalled(self.climb) or limit_reached(self.climb)) and self.round():
            pass
        return self.climb.rounds

    def trials(self, variant, part=""):
        return sum(key.variant == variant and key.case_id.startswith(part) for key in self.keys)
