"""evalclimb as users install it: outside the checkout, from a wheel or from a git URL."""

import csv
import json
import os
import shutil
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.manual.pages import ROOT
from tests.scripted import appending
from tests.service.processes import free_ports, running, wait_until

pytestmark = pytest.mark.slow
INSIDE_THE_NAMESPACE = ("flows", "tasks", "blocks", "deployments", "data", "docs")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that uncommitted work is tested too."""
    clone = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if os.path.lexists(ROOT / name):
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "-A"], [*author, "commit", "-qm", "test"]):
        call("git", *arguments, cwd=clone)
    return clone


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    built = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", built, repository)
    return next(built.glob("*.whl"))


def test_the_wheel_holds_every_source_file_inside_the_namespace(repository, wheel):
    wanted = set()
    for name in call("git", "ls-files", cwd=repository).splitlines():
        top = name.partition("/")[0]
        if top in ("evalclimb", *INSIDE_THE_NAMESPACE) and not (repository / name).is_symlink():
            wanted.add(name if top == "evalclimb" else f"evalclimb/{name}")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert "evalclimb/py.typed" in packed
    assert packed == wanted


def scripted_starter(folder):
    """An app that routes every ticket rightly once it has been patched."""
    with (folder / "tickets.csv").open(encoding="utf-8", newline="") as file:
        queues = {row["text"]: row["queue"] for row in csv.DictReader(file)}

    def script(request):
        if "drafts" in request.schema["properties"]:
            return appending("Read closely.")
        return queues.get(request.user, "club") if "closely" in request.system else "club"

    return script


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A clean one, which gets the declared dependencies and no extras."""
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder)
    yield folder / "bin"
    shutil.rmtree(folder)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_climb_report_and_serve_work_once_installed(
    origin, environment, wheel, repository, server, tmp_path, monkeypatch
):
    pip, evalclimb = environment / "pip", environment / "evalclimb"
    call(pip, "uninstall", "--yes", "evalclimb")
    source = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    call(pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(environment.parent / "prefect"))
    (tmp_path / "flows").mkdir()  # a user's own, which must not shadow ours
    (tmp_path / "flows/__init__.py").write_text("raise ImportError")

    assert "evalclimb climb" in call(evalclimb, "docs", "tickets")
    call(evalclimb, "init", "starter")
    server.script = scripted_starter(tmp_path / "starter")
    [port] = free_ports()
    with running([evalclimb, "serve", "starter", "--port", port], tmp_path / "serve.log"):
        address = f"http://127.0.0.1:{port}"
        wait_until(lambda: address in (tmp_path / "serve.log").read_text(), "serve")
        climb = json.loads(call(evalclimb, "climb", "starter", "--max-rounds", 1, "--json"))
        login = (environment.parent / "prefect/evalclimb/password").read_text().strip().split(":")
        found = httpx.get(f"{address}/api/deployments/name/climb/my-eval", auth=tuple(login))
        assert found.json()["name"] == "my-eval"

    assert climb["recommend"]
    call(evalclimb, "report", "starter", "--output", "report.html")
    assert climb["run"] in (tmp_path / "report.html").read_text(encoding="utf-8")
