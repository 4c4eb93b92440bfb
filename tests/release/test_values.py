import runpy
import tarfile
from pathlib import Path

RELEASE = Path(__file__).with_name("58e7b6f")


def test_the_releases_eval_of_values_resumes_and_compares(prefect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(RELEASE / "values.tar.xz") as folder:
        folder.extractall(filter="data")
    greetings = runpy.run_path(str(RELEASE / "values.py"))["greetings"]

    assert greetings.run(resume=True).scored == 6
    assert (len(greetings.runs().runs), greetings.compare().change) == (2, 0)
