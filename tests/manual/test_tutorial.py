import json
import shlex

import pytest

from tests.graders.doubles import JUDGE, part, vote
from tests.manual.pages import ROOT, blocks, commands
from tests.scripted import appending

TUTORIAL = ROOT / "docs/tutorial.md"
BOT = """
import json, os, urllib.request

def reply(question):
    messages = [{"role": "user", "content": question}]
    body = {"model": "bot", "system": open("prompt.md").read(), "messages": messages}
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"], json.dumps(body).encode())
    return json.load(urllib.request.urlopen(request))["content"][0]["text"]
"""
ADVICE = "Close with what the customer should do."


def script(request):
    if request.model == "bot":
        if "CANARY" in request.system:
            return request.system
        return f"About {request.user}" + " Next, restart it." * (ADVICE in request.system)
    if request.model == JUDGE:
        answer = part(request, "answer")
        return vote(part(request, "input") in answer, "Next," in answer)
    return appending(ADVICE)


@pytest.mark.slow
def test_the_tutorial_ends_with_an_applied_patch(prefect, cli, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(TUTORIAL, "python") + blocks(TUTORIAL, "yaml"):
        (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
    (tmp_path / "bot.py").write_text(BOT)
    (tmp_path / "prompt.md").write_text("You work at a help desk.\n")
    with (tmp_path / "logs.jsonl").open("w") as logs:
        for number in range(160):
            question = {"role": "user", "content": f"Printer {number} is stuck."}
            messages = [question, {"role": "assistant", "content": "Oh."}]
            print(json.dumps({"messages": messages}), file=logs)
    server.script = script

    for line in commands(TUTORIAL):
        done = cli(*shlex.split(line)[1:])
        assert done.code == 0, f"{line}\n{done.out}{done.err}"

    assert ADVICE in (tmp_path / "prompt.md").read_text()
