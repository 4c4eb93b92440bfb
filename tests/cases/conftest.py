import json

import pyarrow.parquet as pq
import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.stages.cases.builder import Sources, build_case_set
from evalclimb.stages.cases.purge import purge_cases


class Builder:
    """Builds from JSON Lines files in one folder, with no Prefect."""

    def __init__(self, folder, name="eval"):
        self.folder, self.name, self.graders = folder, name, []

    def __call__(self, *sources, **build):
        """Each source is a list of records, or a pair of that and the source's keys."""
        specs = []
        for number, source in enumerate(sources):
            records, keys = source if isinstance(source, tuple) else (source, {})
            lines = "".join(json.dumps(record) + "\n" for record in records)
            (self.folder / f"{number}.jsonl").write_text(lines)
            specs.append({"path": f"{number}.jsonl", **keys})
        spec = {"name": self.name, "app": {"logged": True}, "cases": specs, "build": build}
        (self.folder / f"{self.name}.yaml").write_text(json.dumps(spec | {"graders": self.graders}))
        return build_case_set(Sources(self.context.eval_file, self.context.history))

    def purge(self, *ids):
        return purge_cases(self.context.eval_file, self.context.history, ids)

    def beside(self, name):
        """Another eval in the same folder, and so with the same store."""
        return Builder(self.folder, name)

    @property
    def context(self):
        return open_context(self.folder / f"{self.name}.yaml")

    @property
    def cases(self):
        return {case.input: case for case in latest_cases(self.context.history)}

    @property
    def files(self):
        return set((self.folder / ".evalclimb").rglob("*"))

    @property
    def stored_text(self):
        return "".join(
            str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()
            for path in self.files
            if path.is_file()
        ).lower()


@pytest.fixture
def build(tmp_path):
    return Builder(tmp_path)
