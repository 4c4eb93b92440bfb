import shutil

import pytest

from evalclimb import Eval
from tests.report.helpdesk import GAINS, Router, write_desk
from tests.scripted import ScriptedServer


@pytest.fixture(scope="session")
def first_climb(prefect, tmp_path_factory):
    """Kept, overfit, reverted, refused and kept again. Gives the eval file and the result."""
    path = write_desk(tmp_path_factory.mktemp("desk"), GAINS)
    with ScriptedServer() as server, pytest.MonkeyPatch.context() as patch:
        server.script = Router()
        patch.setenv("ANTHROPIC_BASE_URL", server.url)
        return path, Eval(path).climb()


@pytest.fixture
def climbed(first_climb, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(first_climb[0].parent, tmp_path / "desk") / "eval.yaml"


@pytest.fixture
def router(prefect, server):
    server.script = Router()
    return server
