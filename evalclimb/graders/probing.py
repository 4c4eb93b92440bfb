"""Puts probes to the graders. Paid grades are stored as they arrive."""

from collections.abc import Iterable

from evalclimb.graders.batch import work_through
from evalclimb.graders.panel import Panel
from evalclimb.graders.probes import PROBES, GradedProbe, Probe, for_probing, is_free, roster_for
from evalclimb.graders.spare import spare_of
from evalclimb.models.session import open_models
from evalclimb.project import RunRef
from evalclimb.store.recorder import Recorder, flushing


async def grade_probes(ref: RunRef, probes: Iterable[Probe]) -> dict[str, GradedProbe]:
    """By probe id. What this run has graded already is not graded again."""
    project = for_probing(ref.project)
    wanted = {probe.id: probe for probe in probes}
    graded = {row.probe.id: row for row in ref.store.read(PROBES, ref.run)}
    recorder, free = Recorder(ref.store, ref.run), is_free(project)

    async def grade(probe: Probe) -> None:
        roster = roster_for(probe, panel.roster(probe.case), project)
        verdicts = await panel.grade(probe.case, probe.output, roster)
        row = GradedProbe(run=ref.run, case_id=probe.case.id, probe=probe, verdicts=verdicts)
        graded[probe.id] = row
        if not free:
            recorder.add(PROBES, [row])

    missing = [probe for probe in wanted.values() if probe.id not in graded]
    async with open_models(ref) as models, flushing(recorder.flush):
        panel = Panel(project, models, spare_of(ref.run))
        await work_through("Checking the graders", missing, grade, project.spec.concurrency)
    return {probe_id: graded[probe_id] for probe_id in wanted}
