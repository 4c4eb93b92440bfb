import json

import pytest

from evalclimb.cases.builder import build_case_set
from evalclimb.cases.stored import load_cases
from evalclimb.project import Project


class Builder:
    """Builds from JSON Lines files in one folder, with no Prefect."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *sources, **build):
        """Each source is a list of records, or a pair of that and the source's keys."""
        specs = []
        for number, source in enumerate(sources):
            records, keys = source if isinstance(source, tuple) else (source, {})
            lines = "".join(json.dumps(record) + "\n" for record in records)
            (self.folder / f"{number}.jsonl").write_text(lines)
            specs.append({"path": f"{number}.jsonl", **keys})
        spec = {"name": "test", "app": {"logged": True}, "cases": specs, "build": build}
        (self.folder / "eval.yaml").write_text(json.dumps(spec))
        return build_case_set(self.project, {})[0]

    @property
    def project(self):
        return Project.load(self.folder)

    @property
    def cases(self):
        return {case.input: case for case in load_cases(self.project.store)}

    @property
    def files(self):
        return set((self.folder / ".evalclimb").rglob("*"))


@pytest.fixture
def build(tmp_path):
    return Builder(tmp_path)
