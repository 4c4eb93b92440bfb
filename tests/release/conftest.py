import json
import tarfile
from pathlib import Path
from shutil import copytree

import pytest

from tests.release.models import script

RELEASES = ["57a2306", "58e7b6f"]
latest_release = pytest.mark.parametrize("release", RELEASES[-1:])


def unpack(release, folder):
    """Copies a release's eval files into `folder`, with its store beside them."""
    fixture = Path(__file__).parent / release
    copytree(fixture / "eval", folder, dirs_exist_ok=True)
    with tarfile.open(next(fixture.glob("store.tar.*"))) as store:
        store.extractall(folder, filter="data")
    return folder / "eval.yaml"


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def released(release, tmp_path, server):
    server.script = script
    return unpack(release, tmp_path)


@pytest.fixture
def recorded(release, tmp_path):
    """Reads one of the release's JSON files."""

    def read(name):
        text = (Path(__file__).parent / release / f"{name}.json").read_text()
        return json.loads(text.replace("$EVAL_FOLDER", str(tmp_path)))

    return read
