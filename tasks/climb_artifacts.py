"""What a climb shows in the Prefect UI. Users' and models' text goes in code blocks only."""

from evalclimb.climb import wording
from evalclimb.climb.record import ROUNDS, Round
from evalclimb.climb.result import ClimbResult
from evalclimb.figures import counted, dollars
from evalclimb.project import RunRef
from evalclimb.proposers.diff import diff
from evalclimb.store.runs import load_variants
from evalclimb.tasks.artifacts import fenced, publish

_TABLES = ("rounds", "drafts", "variants", "trials", "grades", "spend")


def round_details(ref: RunRef, played: Round) -> str:
    variants = load_variants(ref.store, ref.run)
    changes = diff(variants[played.incumbent], variants[played.variant or played.incumbent])
    parts = [
        fenced("\n".join(filter(None, [wording.subject(played), played.reason]))),
        f"- Train: {wording.moved(played.train)}\n- Held-out: {wording.moved(played.heldout)}\n"
        f"- Cost: {counted(played.trials, 'trial')}, {dollars(played.cost_usd)}",
        *([fenced(changes, "diff")] if changes else []),
    ]
    return "\n\n".join(parts)


async def publish_round(ref: RunRef, played: Round) -> None:
    spec, rounds = ref.project.spec, ref.store.read(ROUNDS, ref.run)
    title = f"# Round {played.number}: {wording.outcome(played)}"
    await publish(f"{spec.name} round {played.number}", f"{title}\n\n{round_details(ref, played)}")
    progress = f"# Round {played.number} of at most {spec.climb.max_rounds}"
    await publish(f"{spec.name} progress", f"{progress}\n\n{_table(rounds)}")


async def publish_result(ref: RunRef, result: ClimbResult) -> None:
    name = ref.project.spec.name
    parts = [
        "# Sealed result",
        wording.headline(result.sealed),
        f"**{result.recommendation}**",
        f"The climb stopped because {wording.STOPS[result.stop]}.",
        _table(result.rounds),
        *([fenced(result.diff, "diff")] if result.diff else []),
        *map(fenced, result.warnings),
    ]
    await publish(f"{name} sealed result", "\n\n".join(parts))
    folders = "\n".join(f"{ref.store.url}/{table}/{ref.run}/" for table in _TABLES)
    await publish(f"{name} tables", f"# Parquet tables\n\n{fenced(folders)}")


def _table(rounds: list[Round]) -> str:
    rows = [
        f"| {r.number} | {wording.outcome(r)} | {wording.moved(r.train)} | "
        f"{wording.moved(r.heldout)} |"
        for r in rounds
    ]
    return "\n".join(["| Round | Decision | Train | Held-out |", "|---|---|---|---|", *rows])
