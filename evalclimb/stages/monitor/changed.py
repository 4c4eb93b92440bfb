"""What differs between the app of one run and that of another."""

from evalclimb.engine.graders.specs import GRADERS
from evalclimb.engine.trials.harness import CASES, changes
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.trial import TRIALS
from evalclimb.ground.base.variant import changed_files

_NOT_THE_APP = (CASES, GRADERS, "repeats", "seed", "climb.objective")


def what_changed(before: LoadedRun, after: LoadedRun) -> list[str]:
    """Names the files and settings that differ. It holds none of their text."""
    old, new = (run.variants[run.baseline] for run in (before, after))
    names = [
        *changed_files(old.files, new.files),
        *(f"app.{key}" for key in ("model", "effort") if getattr(old, key) != getattr(new, key)),
        *changes(before.record.harness, after.record.harness),
    ]
    was, now = _served_models(before), _served_models(after)
    if was and now and was != now and old.model == new.model:
        names.append(f"the model that answered (from {was} to {now})")
    return [name for name in dict.fromkeys(names) if name not in _NOT_THE_APP]


def _served_models(run: LoadedRun) -> str:
    trials = run.store.arrow(TRIALS, run.id, ["variant", "served_model"])
    served = trials.group_by(["variant", "served_model"]).aggregate([]).to_pylist()
    names = (row["served_model"] for row in served if row["variant"] == run.baseline)
    return " and ".join(sorted(filter(None, names)))
