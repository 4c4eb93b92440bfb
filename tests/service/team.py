"""Evals on a Prefect server that runs in a process of its own, and its API as a team uses it."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd

from tests.service.parity import PROPOSER, rows
from tests.service.processes import wait_until

PREFECT = [sys.executable, "-m", "prefect"]
ENDS = ["COMPLETED", "FAILED", "CRASHED"]
NOTIFY = [{"block": "team-hook"}]
# Prefect ties a process to the first server that it talks to, so this gets a process of its own.
SAVE_BLOCK = """
import sys
from prefect.blocks.notifications import CustomWebhookNotificationBlock as Webhook
body = {"subject": "{{subject}}", "body": "{{body}}"}
Webhook(name="team", url=sys.argv[1], json_data=body).save("team-hook")
"""


def write_eval(folder, name, cases, proposer=PROPOSER, **sections):
    folder.mkdir()
    pd.DataFrame(rows(cases)).to_csv(folder / "cases.csv", index=False)
    (folder / "prompt.md").write_text(f"Answer briefly for {name}.\n")
    (folder / "propose.py").write_text(proposer)
    spec = {
        "name": name,
        "app": {"model": "claude-haiku-5-5", "system": "prompt.md"},
        "cases": [{"path": "cases.csv", "input": "text", "expected": "answer"}],
        "graders": [{"type": "exact"}],
    }
    (folder / "eval.yaml").write_text(json.dumps(spec | sections))
    return folder


class Team(SimpleNamespace):
    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")["id"]

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def wait_for(self, run, *types):
        def reached():
            state = self.get(f"/flow_runs/{run}")["state"]
            return state["type"] in (*types, *ENDS) and state

        state = wait_until(reached, f"{types} in flow run {run}")
        assert state["type"] in types, state["message"]
        return state

    def wait_for_question(self, run):
        keys = self.wait_for(run, "PAUSED")["state_details"]["run_input_keyset"]
        form = f"/flow_runs/{run}/input/{keys['description']}"
        wait_until(lambda: self.api.get(form).is_success, "the approval form")

    def answer(self, run, approve):
        self.wait_for_question(run)
        self.post(f"/flow_runs/{run}/resume", run_input={"approve": approve})

    def summary(self, run):
        keyed = {"key": {"exists_": True}}
        [artifact] = self.post(
            "/artifacts/filter", artifacts=keyed, flow_runs={"id": {"any_": [run]}}
        )
        return artifact

    def add_hook(self, **env):
        self.command(sys.executable, "-c", SAVE_BLOCK, self.hook.url, **env)

    def told(self, subject):
        def posted():
            return [each for each in self.hook.posted if each["subject"] == subject]

        message, *_ = wait_until(posted, subject, seconds=120)
        self.hook.posted.remove(message)
        return message["body"]

    def command(self, *arguments, **env):
        done = subprocess.run(
            arguments, env=self.env | env, cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done
