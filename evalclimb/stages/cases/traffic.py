"""Reads the inputs of a confirmation: redacted, independent, and unlike any case."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import NamedTuple

from evalclimb.engine.dataset.case_sets import PLACEMENTS
from evalclimb.ground.base.batches import batched
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.base.scratch import scratch_root
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.history import History
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.accumulated import pulled_files
from evalclimb.stages.cases.builder import seen_before, source_files
from evalclimb.stages.cases.sources import Candidate, Gatherer

log = logging.getLogger("evalclimb")
_FEWEST_COMPARED = 2000
_WITHOUT_ANSWERS: dict[str, object] = {
    "expected": None,
    "also_accepted": (),
    "expects_refusal": False,
    "must_pass": False,
    "graders": (),
    "split": "heldout",
}


class Traffic(NamedTuple):
    inputs: list[Case]
    gatherer: Gatherer
    spool: TemporaryDirectory[str]
    """Holds the attachments of logs until `store_files`."""

    def store_files(self, store: Store) -> None:
        self.gatherer.store_files(store, self.gatherer.files_of(self.inputs))


def fresh_inputs(
    eval_file: EvalFile, history: History, pulled: Mapping[int, Sequence[str]]
) -> Traffic:
    """Returns a random `confirm.inputs` of the traffic, with no answers.

    `pulled` gives block sources' files, by position.
    """
    spec, gatherer = eval_file.spec, Gatherer.of(eval_file.spec)
    spool = TemporaryDirectory(dir=scratch_root())
    read = list(_read(eval_file, gatherer, pulled, spool.name))
    if not read:
        raise gatherer.nothing_found(f"{eval_file.path}: confirm.traffic")
    if gatherer.skipped:
        first = gatherer.skipped[0]
        records = counted(len(gatherer.skipped), "record")
        log.warning(
            "Skipped %s of the traffic, such as %s: %s.", records, first.place, first.reason
        )

    # A case may have been stored with another choice of redaction, and so under another id.
    twins = {twin.source: twin for twin in _read(eval_file, Gatherer.of(spec), pulled, flip=True)}
    families = set(history.store.arrow(PLACEMENTS, columns=["family"])["family"].to_pylist())
    shuffled = sorted(read, key=lambda found: (fingerprint(spec.seed, found.id), found.digest))
    fresh: dict[str, Case] = {}
    for batch in batched(shuffled, max(2 * spec.confirm.inputs, _FEWEST_COMPARED)):
        pairs = [(found, twins.get(found.source, found)) for found in batch]
        readings = {each.id: each for pair in pairs for each in pair}
        seen = seen_before(history, (each.case for each in readings.values()))
        for found, twin in pairs:
            is_related = found.family and found.family in families
            if not (is_related or found.id in fresh or seen & {found.id, twin.id}):
                families.add(found.family)  # one input of a conversation or group stands for it
                changes = _WITHOUT_ANSWERS | {"group": found.family or found.id}
                fresh[found.id] = found.case.model_copy(update=changes)
        if len(fresh) >= spec.confirm.inputs:
            break
    if not fresh:
        raise InputError(
            f"{eval_file.path}: confirm.traffic: none of its {counted(len(read), 'input')} is "
            "fresh: each is a case already, or resembles one. Name traffic that `cases` has never "
            "read."
        )
    return Traffic(list(fresh.values())[: spec.confirm.inputs], gatherer, spool)


def _read(
    eval_file: EvalFile,
    gatherer: Gatherer,
    pulled: Mapping[int, Sequence[str]],
    spool: str | None = None,
    flip: bool = False,
) -> Iterator[Candidate]:
    for position, source in enumerate(eval_file.spec.confirm.traffic):
        files = source_files(eval_file, source) + pulled_files(source, pulled.get(position, ()))
        source = source.model_copy(update={"redact": source.redacts() != flip})
        yield from gatherer.read(source, files, spool=spool)
