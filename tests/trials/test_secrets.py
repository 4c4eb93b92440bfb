"""Keys that a user's code shows never reach the store, the report, the terminal or a model."""

import base64
import json
from collections import defaultdict

import pytest

from tests.climb.shop import rows
from tests.conftest import DUMMY_KEY
from tests.evals import odd_rows, table
from tests.scripted import Fail

pytestmark = pytest.mark.usefixtures("prefect")

PEM_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"
ENV_FILES = {
    ".env": (
        "\ufeffSHOP_KEY=first-line-key\r\n"
        "export DB_PASSWORD = 'hunter2'  # ours\r\n"
        "# OLD_TOKEN=commented-out-token\r\n"
        "DATABASE_URL=postgres://shop:url-pw-77@db/shop\r\n"
        'STORAGE="Account=shop;AccountKey=conn+string/key=="\r\n'
        "HOOK=https://hooks.example/T1/a8Xk29dLq0Zr74Nm1Bc5Ty\r\n"
        f'SIGNING_KEY="-----BEGIN PRIVATE KEY-----\r\n{PEM_LINE}\r\n-----END PRIVATE KEY-----"\r\n'
        "POSTGRES_PASSWORD=postgres\r\nAUTHOR=Shakespeare\r\nMAX_TOKENS=10000000\r\n"
        "AUTH_URL=https://login.example\r\nMODEL=claude-haiku-4-5-20251001\r\n"
    ),
    "server/.env.local": "apiKey: `in-a-subfolder`\n",
    ".env.example": "SHOP_KEY=your_key_goes_here\n",
}
SECRETS = [
    *("first-line-key", "hunter2", "commented-out-token", "url-pw-77", "conn+string/key=="),
    *("a8Xk29dLq0Zr74Nm1Bc5Ty", PEM_LINE, "in-a-subfolder", "ghp_a1b2c3d4e5f6g7h8i9j0k1"),
]
ORDINARY = (
    "Shakespeare ran postgres 10000000 times at https://login.example on "
    "claude-haiku-4-5-20251001, with your_key_goes_here, an sk-learn-style-estimator and a "
    "-----BEGIN PRIVATE KEY----- header."
)
LEAKY = """
import sys
from pathlib import Path

LEAK = "".join(Path(name).read_text() for name in (".env", "server/.env.local"))
LEAK += " ghp_" + "a1b2c3d4e5f6g7h8i9j0k1"

def answer(request):
    if "0" in request["input"]:
        raise ValueError(LEAK)
    if "1" in request["input"]:
        sys.exit(LEAK)
    if "2" in request["input"]:
        Path("app.log").write_text(LEAK)
        return {"answer": LEAK, "tool_calls": [{"name": "read", "result": LEAK}]}
    return Path("ordinary.txt").read_text()

def grade(trial):
    return {"passed": "hunter2" not in trial["answer"], "reason": LEAK}
"""


def everything(path, *commands):
    store = path.parent / ".evalclimb"
    tables = {it.parent.parent.name for it in store.rglob("*.parquet")}
    texts = [table(path, name).to_csv() for name in tables]
    texts += [report.read_text() for report in store.rglob("*.html")]
    return "".join([*texts, *(done.out + done.err for done in commands)])


def test_keys_of_env_files_are_hidden_and_ordinary_answers_are_not(cli, write_eval):
    path = write_eval(
        odd_rows(4, part="train"),
        files=ENV_FILES | {"app.py": LEAKY, "ordinary.txt": ORDINARY},
        app={"python": "app.py:answer"},
        graders=[{"type": "python", "python": "app.py:grade"}],
    )

    seen = everything(path, cli("run", path), cli("report", path))

    trials = table(path, "trials").merge(table(path, "grades"), on="case_id")
    leaked, ordinary = trials.sort_values("passed").itertuples()
    log = base64.b64decode(json.loads(leaked.end_state)["app.log"]).decode()
    assert not [secret for secret in SECRETS if secret in seen + log]
    assert "POSTGRES_PASSWORD=[secret]" in log and "AUTHOR=Shakespeare" in log
    assert (leaked.passed, ordinary.answer) == (False, ORDINARY)


def test_no_model_is_sent_a_key_and_half_a_key_in_a_cut_error_is_hidden(cli, server, write_eval):
    key = "0123456789-abcdefghij-" * 3
    code = f"""
from pathlib import Path

def answer(request):
    key = Path(".env").read_text().partition("=")[2]
    if request["input"] == "train 1":
        return ["." * {200 - len(key) // 2} + key]
    return key + request["files"]["prompt.md"]
"""
    judge = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": ["It is polite."]}
    path = write_eval(
        rows(12, 2, 2),
        files={"app.py": code, ".env": f"SHOP_TOKEN={key}"},
        app={"python": "app.py:answer", "files": ["prompt.md"]},
        graders=[{"type": "exact"}, judge | {"required": False, "votes": 1}],
        climb={"max_rounds": 1, "drafts": 1, "proposer": {"model": "claude-opus-5-6"}},
    )
    server.script = lambda request: "{}"

    seen = everything(path, cli("climb", path, "--force"))

    sent = defaultdict(str)
    for request in server.requests:
        sent[request.body["model"]] += json.dumps(request.body)
    assert len(sent) == 2 and all("[secret]" in requests for requests in sent.values())
    assert key[:16] not in seen + "".join(sent.values())


@pytest.mark.parametrize("ending", ["", "; exit 1"])
def test_a_proposer_command_shows_no_key(cli, server, write_eval, ending):
    script = f'cat "${{0%/*}}/.env" | tee -a files/prompt.md /dev/stderr{ending}'
    path = write_eval(
        rows(2, 2, 2),
        files={"agent.sh": script, ".env": "AGENT_KEY=the-agents-own-key\n"},
        climb={"max_rounds": 1, "drafts": 1, "proposer": {"command": ["sh", "agent.sh"]}},
    )
    server.script = lambda request: "wrong"

    seen = everything(path, cli("climb", path, "--force"))

    assert "AGENT_KEY=[secret]" in seen and "the-agents-own-key" not in seen


@pytest.mark.parametrize("command", ["validate", "draft", "climb"])
def test_a_key_that_a_server_echoes_is_hidden_in_any_role(cli, server, write_eval, command):
    model = "claude-opus-5-6"
    judge = {"type": "rubric", "model": model, "criteria": ["It is polite."]}
    path = write_eval(
        rows(4, 2, 2),
        graders=[{"type": "exact"} if command == "climb" else judge],
        climb={"max_rounds": 1, "drafts": 1, "proposer": {"model": model}},
    )
    echo = Fail(403, message=f"{DUMMY_KEY} may not")
    server.script = lambda request: echo if request.model == model else "wrong"

    seen = everything(path, cli(command, path, *(["--force"] if command == "climb" else [])))

    assert "[secret] may not" in seen and DUMMY_KEY not in seen


ESCAPING = """
import json

def answer(request):
    value = open(".env", encoding="utf-8").read().partition("=")[2]
    forms = [value, repr(value), repr(value + "'"), repr(value.encode()), json.dumps(value)]
    forms += [json.dumps(repr(json.dumps(form, ensure_ascii=False))) for form in forms]
    if "0" in request["input"]:
        raise RuntimeError({"pw": forms})
    return " ".join(forms).replace("/", "\\\\/")
"""


@pytest.mark.parametrize("password", ['Xy7\\kq"9LmPz', "Xy7'k/q\"é\\\\9LmPz", "Xy7\\9LmPz"])
def test_a_secret_is_hidden_under_any_layers_of_quoting(cli, write_eval, password):
    files = {"app.py": ESCAPING, ".env": f"DB_PASSWORD={password}"}
    path = write_eval(odd_rows(2, part="train"), files, app={"python": "app.py:answer"})

    seen = everything(path, cli("run", path))

    trials = table(path, "trials")
    assert [text.count("[secret]") for text in trials.answer + trials.error.fillna("")] == [10, 10]
    assert "Xy7" not in seen and "9LmPz" not in seen
