"""What people add to a deployment in Prefect outlasts `serve` and `deploy`."""

import uuid

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings

from evalclimb.deployments.binding import STEP
from tests.service.deployed import serve

pytestmark = pytest.mark.slow
VARIABLES = {
    "image": {"type": "string"},
    "env": {"type": "object"},
    "mem_limit": {"type": "string"},
}


@pytest.fixture
def api(prefect):
    def api(method, path, body=None):
        answer = client.request(method, path, json=body)
        return answer.json() if answer.content else None

    with temporary_settings({PREFECT_API_URL: prefect}), get_client(sync_client=True) as client:
        yield api


@pytest.fixture
def name(api):
    """That of an eval, and of a work pool for containers."""
    name = f"eval-{uuid.uuid4().hex[:8]}"
    job = {variable: f"{{{{ {variable} }}}}" for variable in VARIABLES}
    template = {"job_configuration": job, "variables": {"type": "object", "properties": VARIABLES}}
    api("POST", "/work_pools/", {"name": name, "type": "docker", "base_job_template": template})
    return name


def crons(deployment):
    return {it["schedule"]["cron"]: it["active"] for it in deployment["schedules"]}


def test_what_was_added_in_prefect_is_kept_and_the_eval_files_schedule_follows_it(
    api, name, cli, write_eval, monkeypatch
):
    def nightly(cron, *flags):
        path = write_eval(name=name, store="/mounted", nightly={"cron": cron})
        monkeypatch.chdir(path.parent)
        if flags:
            assert cli("deploy", path, "--pool", name, *flags).code == 0
        else:
            serve(path)
        return api("GET", f"/deployments/name/nightly/{name}")

    first = nightly("0 3 29 2 *", "--image", "evals:1", "--workdir", "/app")
    place, [own] = f"/deployments/{first['id']}", first["schedules"]
    added = {
        "tags": ["evalclimb", "support"],
        "parameters": {"resume": True},
        "concurrency_limit": 2,
        "job_variables": {"image": "evals:2", "env": {"REGION": "eu"}},
    }
    api("PATCH", place, added | {"work_pool_name": name, "work_queue_name": "urgent"})
    api("PATCH", f"{place}/schedules/{own['id']}", {"active": False})
    api("POST", f"{place}/schedules", [{"schedule": {"cron": "0 9 29 2 *"}}])

    again = nightly("0 4 29 2 *", "--job-variable", "mem_limit=2g")
    assert crons(again) == {"0 4 29 2 *": False, "0 9 29 2 *": True}
    assert again["work_queue_name"] == "urgent"

    served = nightly(None)
    assert (crons(served), served["work_pool_name"]) == ({"0 9 29 2 *": True}, None)
    for kept in (again, served):
        assert kept["job_variables"] == added["job_variables"] | {"mem_limit": "2g"}
        assert (kept["tags"], kept["parameters"]) == (added["tags"], added["parameters"])
        assert kept["global_concurrency_limit"]["limit"] == 2
        assert kept["pull_steps"][0][STEP]["on_worker"] == "/app/eval.yaml"


def test_a_schedule_that_the_release_made_is_not_doubled(api, name, write_eval):
    path = write_eval(name=name, nightly={"cron": "0 3 29 2 *"})
    schedules = [{"schedule": {"cron": "0 3 29 2 *", "timezone": "UTC"}}]
    flow = api("POST", "/flows/", {"name": "nightly"})["id"]
    made = api("POST", "/deployments/", {"name": name, "flow_id": flow, "schedules": schedules})

    serve(path)

    [schedule] = api("GET", f"/deployments/{made['id']}")["schedules"]
    assert schedule["slug"] == "eval-file"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--image", "evals:1"], "would lose its results"),
        (["--job-variable", "memory=2g"], "It has: env, image, mem_limit."),
        (["--job-variable", "env"], "NAME=VALUE"),
        (["--job-variable", "env=REGION"], "field 'env'"),
        (["--workdir", "app"], "absolute"),
        (["--workdir", "/app"], "outside the current folder"),
    ],
)
def test_a_deployment_that_could_not_work_is_refused(api, name, cli, write_eval, flags, said):
    refused = cli("deploy", write_eval(name=name), "--pool", name, *flags)

    assert refused.code == 2 and said in " ".join(refused.err.split())
    assert not api("POST", "/deployments/filter", {"deployments": {"name": {"any_": [name]}}})
