from collections import Counter

from evalclimb.cases.stored import load_cases
from evalclimb.project import Project


def test_build_splits_a_table_in_strata_and_repeats_itself(prefect, cli, write_eval):
    path = write_eval()
    first = cli("build", path, "--json").json
    assert (first["cases"], first["splits"]) == (40, {"train": 20, "heldout": 10, "sealed": 10})
    cases = list(load_cases(Project.load(path).store))
    assert Counter(case.split for case in cases if case.expected == "yes")["sealed"] == 5

    parts = set((path.parent / ".evalclimb").rglob("*"))
    again = cli("build", path)
    assert first["case_set"] in again.out
    assert "20 train, 10 heldout, 10 sealed" in again.out
    assert set((path.parent / ".evalclimb").rglob("*")) == parts
