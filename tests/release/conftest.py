import json
import tarfile
from pathlib import Path
from shutil import copytree

import pytest

from tests.release.models import script

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def released(tmp_path, server):
    """A copy of the released eval file, with its store beside it."""
    copytree(FORMAT_1 / "eval", tmp_path, dirs_exist_ok=True)
    with tarfile.open(FORMAT_1 / "store.tar.gz") as store:
        store.extractall(tmp_path)
    server.script = script
    return tmp_path / "eval.yaml"


@pytest.fixture
def recorded(tmp_path):
    """Reads one of the release's JSON files."""

    def read(name):
        text = (FORMAT_1 / f"{name}.json").read_text()
        return json.loads(text.replace("$EVAL_FOLDER", str(tmp_path)))

    return read
