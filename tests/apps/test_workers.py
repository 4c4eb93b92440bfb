"""Warm workers, and apps that have a repository and a virtual environment of their own."""

import json
import os
import signal
import ssl
import subprocess
import sys
import time
import venv
from contextlib import suppress

import psutil
import pytest

from evalclimb import Eval
from evalclimb.api.runtime import open_context
from evalclimb.engine.apps import launcher, process
from evalclimb.engine.trials.harness import changes, harness_of
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.stages.monitor.reference import open_reference
from tests.apps.conftest import attempts
from tests.evals import odd_rows, table


def install(folder, **modules):
    """Gives a folder a virtual environment that has these modules, and none of ours."""
    venv.create(folder / ".venv", symlinks=True)
    [packages] = folder.glob(".venv/lib/python*/site-packages")
    for name, code in modules.items():
        (packages / f"{name}.py").write_text(code)
    return packages


LIBRARY = "import os, random\nimporter = os.getpid()\nseen = []\nchance = random.Random()\n"
USING = """
import os, random, library, words
def answer(request):
    import late
    library.seen.append(request["input"])
    is_warm = [it.importer != os.getpid() for it in (library, late)]
    chances = random.random(), library.chance.random()
    return {"answer": [is_warm, library.seen, words.REPLY, chances]}
"""


def test_libraries_are_imported_once_and_nothing_passes_between_trials(
    python_app, tmp_path, machine
):
    install(tmp_path, library=LIBRARY, late=LIBRARY)
    path = python_app(USING, files={"words.py": "REPLY = 'old'"})
    path.write_text(path.read_text().replace('"prompt.md"', '"words.py"'))

    trials = attempts(path, "a", "b", "c", files={"words.py": "REPLY = 'new'"})

    warm, seen, replies, chances = zip(*(json.loads(it.answer) for it in trials), strict=True)
    assert warm[1:] == ([True, True],) * 2
    assert (seen, replies) == ((["a"], ["b"], ["c"]), ("new",) * 3)
    assert len({number for pair in chances for number in pair}) == 6


UNSAFE = {
    "a thread": "import threading, time\nthreading.Thread(target=time.sleep, args=[99]).start()",
    "an open file": "log = open(os.devnull)",
    "its home": "right = os.environ['HOME']",
    "a variable that the app sets": "right = os.environ.get('MODE')",
    "a file of the user's": "right = open(__file__.split('.venv')[0] + 'mode').read()",
}


@pytest.mark.parametrize("holding", UNSAFE)
def test_a_library_that_a_fork_cannot_share_is_imported_by_each_trial(
    python_app, tmp_path, holding
):
    install(tmp_path, library=LIBRARY, unsafe=f"{LIBRARY}right = 'on'\n{UNSAFE[holding]}")
    code = """
import os
os.environ["MODE"] = "on"
import library, unsafe
def answer(request):
    is_warm = [it.importer != os.getpid() for it in (library, unsafe)]
    return {"answer": [*is_warm, unsafe.right in ("on", os.environ["HOME"])]}
"""
    trials = attempts(python_app(code, files={"mode": "on"}), "a", "b")
    assert [it.error or json.loads(it.answer) for it in trials] == [[True, False, True]] * 2


def test_where_libraries_cannot_be_forked_each_trial_is_a_new_python(
    python_app, tmp_path, monkeypatch
):
    for module in (launcher, process):
        monkeypatch.setattr(module, "CAN_FORK_LIBRARIES", False)
    install(tmp_path, library=LIBRARY, late=LIBRARY)
    trials = attempts(python_app(USING, files={"words.py": "REPLY = 'old'"}), "a", "b")
    assert json.loads(trials[1].answer)[:3] == [[False, False], ["b"], "old"]


def test_start_up_is_no_part_of_latency_or_of_the_timeout(python_app):
    code = "import time\ntime.sleep(2)\ndef answer(request): return 'yes'"
    [trial] = attempts(python_app(code, timeout_s=1.9))
    assert (trial.answer, trial.latency_s < 1.9) == ("yes", True)


def test_certificates_that_are_read_on_demand_are_trusted(python_app, monkeypatch):
    import certifi

    monkeypatch.setenv("SSL_CERT_FILE", certifi.where())
    code = """
import os, ssl, _ssl
def answer(request):
    context = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost")
    return _ssl._SSLContext.cert_store_stats(context)["x509_ca"]
"""
    wanted = ssl.create_default_context(cafile=certifi.where()).cert_store_stats()["x509_ca"]
    assert attempts(python_app(code))[0].answer == str(wanted)


# What setuptools writes for `pip install -e .` when a path alone would not do.
FINDER = """
import importlib.util, sys
MAPPING = {"shopbot": "PLACE/shopbot"}
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""
SHOPBOT = {
    "shopbot/__init__.py": "from .pipeline import reply",
    "shopbot/prompts.py": "SYSTEM = 'yes'\n",
    "shopbot/pipeline.py": "from shopbot.prompts import SYSTEM\nimport library\n"
    "def reply(request): return SYSTEM",
}
ADAPTERS = {
    "adapter.py": "from shopbot import reply",
    "main.py": "import json, shopbot\nprint(json.dumps(shopbot.reply({})))",
}


def write_repository(top, app, layout="src", **settings):
    """The eval lies in a folder of its own, and the package is installed as editable."""
    spec = {
        "name": "shop",
        "app": app | settings,
        "cases": [{"path": "cases.csv", "split": "part"}],
        "graders": [{"type": "exact"}],
    }
    files = {
        **{f"{layout}/{name}": code for name, code in SHOPBOT.items()},
        **{f"evals/{name}": code for name, code in ADAPTERS.items()},
        "evals/eval.yaml": json.dumps(spec),
        "evals/cases.csv": "input,expected,part\n"
        + "".join(f"Is {n} a number?,yes,train\n" for n in range(8)),
        ".gitignore": ".venv\n.evalclimb\n",
    }
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    packages = install(top, library="")
    if layout == "src":
        (packages / "__editable__.shopbot.pth").write_text(f"{top / layout}\n")
    else:
        (packages / "__editable___shopbot.py").write_text(
            FINDER.replace("PLACE", f"{top}/{layout}")
        )
        (packages / "__editable__.shopbot.pth").write_text("import __editable___shopbot\n")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ("init -q --template= -b main", "add .", "commit -qm Start", "switch -qc work"):
        subprocess.run([*git, *command.split()], cwd=top, check=True)
    return top / "evals/eval.yaml"


APPS = {
    "module": {"python": "shopbot.pipeline:reply"},
    "package": {"python": "shopbot:reply"},
    "adapter": {"python": "adapter.py:reply"},
    "command": {"command": ["../.venv/bin/python", "main.py"]},
}


@pytest.mark.parametrize("layout", ["src", "lib"])
@pytest.mark.parametrize("app", APPS)
def test_an_editable_install_is_imported_from_the_trials_copy(tmp_path, app, layout):
    target = f"../{layout}/shopbot/prompts.py:SYSTEM"
    path = write_repository(tmp_path, APPS[app], layout, files=[target])
    [trial] = attempts(path, files={target: "patched"})
    assert trial.answer == "patched", trial.error


@pytest.mark.slow
def test_a_branch_that_breaks_an_editable_install_fails_against_main(
    prefect, cli, tmp_path, machine
):
    path = write_repository(tmp_path, APPS["adapter"])
    (tmp_path / "src/shopbot/prompts.py").write_text("SYSTEM = 'no'\n")

    done = cli("run", path, "--against", "main")

    assert done.code == 1, done.out + done.err
    passed = table(path, "grades").groupby("run").passed.mean()
    assert (passed.filter(like="against").tolist(), passed.min()) == ([1], 0)


@pytest.mark.parametrize("name", ["settings.json", "ignored.json"])
def test_a_data_file_counts_as_changed_since_a_git_ref_only_if_it_is(tmp_path, name):
    path = write_repository(tmp_path, APPS["adapter"])
    path.with_name(name).write_text("{}")
    path.with_name("adapter.py").write_text(f"def reply(request): open('{name}')")
    (tmp_path / ".gitignore").write_text(".venv\n.evalclimb\n.env\nignored.json\n")
    (tmp_path / ".env").write_text("REGION=north")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "add", "."], cwd=tmp_path, check=True)
    subprocess.run([*git, "commit", "-qam", "Read"], cwd=tmp_path, check=True)

    def changed():
        with open_reference(open_context(path), "HEAD") as earlier:
            return changes(harness_of(earlier.context, ""), harness_of(open_context(path), ""))

    assert changed() == []
    path.with_name(name).write_text("[]")
    assert changed() == ([f"the values in {name}"] if name == "settings.json" else [])


READING_IGNORED_FILES = """
import os
def reply(request):
    found = [os.path.exists(f"../{name}") for name in ("data/rows.db", "dist", "target")]
    return {"answer": [*found, open("../.env").read(), os.environ["OPENAI_API_KEY"]]}
"""


def test_a_git_ref_gets_todays_ignored_data_and_a_token_but_no_built_code(tmp_path):
    path = write_repository(tmp_path, APPS["module"])
    (tmp_path / "src/shopbot/pipeline.py").write_text(READING_IGNORED_FILES)
    (tmp_path / ".gitignore").write_text(".venv\n.evalclimb\n.env\ndata/\ndist/\ntarget/\n")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "commit", "-qam", "Read"], cwd=tmp_path, check=True)
    for name in ("data/rows.db", "dist/app.js", "target/app", ".env"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("OPENAI_API_KEY=the-real-key")
    (tmp_path / "target/app").chmod(0o755)

    with open_reference(open_context(path), "HEAD") as earlier:
        [trial] = attempts(earlier.context)

    *exist, dotenv, key = json.loads(trial.answer)
    assert exist == [True, False, False]
    assert (dotenv, key[:12]) == (f"OPENAI_API_KEY={key}", "sk-evalclimb")


def test_a_grader_gets_all_that_a_module_above_the_eval_left(prefect, write_eval, tmp_path):
    files = {
        "pyproject.toml": "",
        "src/shop/__init__.py": "NOTE = '../note.txt'",
        "src/shop/bot.py": "def reply(request): return open('../note.txt', 'w').write('left')",
        "evals/grader.py": "import shop\ndef grade(t): return open(shop.NOTE).read() == 'left'",
    }
    written = write_eval(
        odd_rows(2, part="train"),
        files,
        app={"python": "shop.bot:reply"},
        graders=[{"type": "python", "python": "grader.py:grade"}],
    )
    for file in (written, tmp_path / "cases.csv"):
        file.rename(tmp_path / "evals" / file.name)

    result = Eval(tmp_path / "evals" / written.name).run()

    assert (result.scored, result.score) == (2, 1)


@pytest.mark.slow
def test_in_our_own_process_too_each_side_imports_its_own_checkout(tmp_path):
    path = write_repository(tmp_path, APPS["module"], isolation="none")
    (tmp_path / "src/library.py").touch()
    (tmp_path / "src/shopbot/prompts.py").write_text("SYSTEM = 'no'\n")

    done = subprocess.run([sys.executable, "-m", "evalclimb", "run", path, "--against", "main"])

    assert done.returncode == 1


def test_a_module_that_does_not_exist_is_named(python_app, prefect, cli):
    done = cli("run", python_app("", python="shopbot.pipeline:reply"))
    assert (done.code, "No module named 'shopbot'" in done.err) == (2, True)


WRITING = """
import os
def answer(request):
    open("large.bin", "wb").write(os.urandom(MEGABYTES * 1_000_000))
    open("note.txt", "w").write("small")
    return "yes"
"""


def test_files_that_no_grader_reads_are_not_stored(prefect, cli, write_eval, tmp_path, machine):
    files = {"app.py": WRITING.replace("MEGABYTES", "4")}
    path = write_eval(odd_rows(4, part="train"), files, app={"python": "app.py:answer"})

    assert Eval(path).run().scored == 4

    assert sum(it.stat().st_size for it in (tmp_path / ".evalclimb").rglob("*.parquet")) < 300_000
    assert json.loads(table(path, "trials").end_state[0])["note.txt"] == "c21hbGw="


def test_a_grader_gets_a_file_too_large_to_store_and_a_regrade_does_not_guess(
    prefect, cli, write_eval, tmp_path
):
    grader = "import os\ndef grade(trial): return os.path.getsize('large.bin') == 11_000_000"
    path = write_eval(
        odd_rows(2, part="train"),
        {"app.py": WRITING.replace("MEGABYTES", "11"), "grader.py": grader},
        app={"python": "app.py:answer"},
        graders=[{"type": "python", "python": "grader.py:grade"}],
    )

    result = Eval(path).run()
    (tmp_path / "grader.py").write_text(f"{grader} + 1")
    cli("regrade", path)

    assert result.score == 1
    assert table(path, "grades").reason.str.contains("too large to store").sum() == 2
    run = LoadedRun(open_context(path), result.run)
    assert not any(trial.end_state for trial in run.trials(files=False).values())


def test_in_our_own_process_what_the_app_prints_has_no_secrets(prefect, cli, python_app):
    code = """
import logging, os, sys
log = logging.Logger("app")
log.addHandler(logging.StreamHandler())
print("at import", os.environ["ANTHROPIC_API_KEY"])
def answer(request):
    key = os.environ["ANTHROPIC_API_KEY"]
    log.warning("logged %s", key)
    print("printed", key, file=sys.stderr)
    return "yes"
"""
    done = cli("run", python_app(code, isolation="none"), "--sample", 2)

    printed = done.out + done.err
    assert os.environ["ANTHROPIC_API_KEY"] not in printed
    assert all(f"{way} [secret]" in printed for way in ("at import", "logged", "printed"))


PRETENDING = """
import sys
from evalclimb.cli.main import main
from evalclimb.engine.apps import sandbox
machine = sys.argv.pop(1)
if machine != "namespaces":
    sandbox.support = lambda: sandbox.Support("it is off" if machine == "no sandbox" else None)
main()
"""
HANGING = """
import subprocess, sys, time
def answer(request):
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    time.sleep(600)
"""


def eventually(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_alive(child):
    with suppress(psutil.NoSuchProcess):
        return child.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
@pytest.mark.parametrize("worker_dies_too", [False, True])
def test_a_closed_terminal_leaves_no_process_and_no_copy(
    prefect, python_app, tmp_path_factory, machine, worker_dies_too
):
    path, temporary = python_app(HANGING, {".env": "KEY=1"}), tmp_path_factory.mktemp("temporary")
    variables = os.environ | {"TMPDIR": str(temporary), "PREFECT_API_URL": prefect}
    command = [sys.executable, "-c", PRETENDING, machine]
    running = psutil.Popen([*command, "run", path, "--sample", "1"], env=variables)
    eventually(lambda: any(it.name() == "sleep" for it in running.children(recursive=True)))
    worker, trial, daemon = running.children(recursive=True)
    assert list(temporary.rglob(".env"))

    if worker_dies_too:
        worker.suspend()
    running.send_signal(signal.SIGHUP)
    running.wait()
    if worker_dies_too:
        daemon.kill()
        worker.kill()
        assert list(temporary.rglob(".env"))
        subprocess.run([*command, "--help"], env=variables, capture_output=True, check=True)

    eventually(lambda: not any(map(is_alive, (worker, trial, daemon))))
    eventually(lambda: not list(temporary.glob("evalclimb-*")))


@pytest.mark.slow
@pytest.mark.parametrize("room", ["2m", "5m"], ids=["for no copy", "for the run's copy alone"])
def test_a_full_temporary_folder_is_a_clear_error(
    prefect, python_app, tmp_path_factory, machine, room
):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs a namespace")
    path = python_app("def answer(request): return 'yes'", {"large.txt": "x" * 3_000_000})
    temporary = tmp_path_factory.mktemp("temporary")
    variables = os.environ | {"TMPDIR": str(temporary), "PREFECT_API_URL": prefect}
    small = f'mount -t tmpfs -o size={room} tmpfs "$TMPDIR" && exec "$@"'
    command = [
        "unshare",
        "-Urm",
        "sh",
        "-c",
        small,
        "sh",
        sys.executable,
        "-c",
        PRETENDING,
        machine,
    ]

    done = subprocess.run([*command, "run", path], env=variables, capture_output=True, text=True)

    assert (done.returncode, "Traceback" in done.stderr) == (4, False), done.stderr
    assert "No space left" in done.stderr and "TMPDIR" in done.stderr
