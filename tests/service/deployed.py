"""Runs a deployment's flow in this process."""

import asyncio
from types import SimpleNamespace

from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.runner import Runner

from evalclimb.deployments import entrypoints
from evalclimb.deployments.catalog import deploy_eval
from evalclimb.ground.spec.evalfile import EvalFile


def serve(path):
    """Registers the eval's deployments as `evalclimb serve` does, and runs none."""
    asyncio.run(deploy_eval(EvalFile.load(path), Runner()))


def start(context, flow, **form):
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(f"{flow}/{context.spec.name}")
        run = client.create_flow_run_from_deployment(deployment.id, parameters=form)
    asyncio.run(run_flow(getattr(entrypoints, flow), run, form, return_type="state"))
    return shown(run.id)


def shown(run_id):
    """Returns what Prefect shows of a flow run now."""
    with get_client(sync_client=True) as client:
        run, wanted = client.read_flow_run(run_id), {"flow_runs": {"id": {"any_": [str(run_id)]}}}
        artifacts = client.request("POST", "/artifacts/filter", json=wanted).json()
    return SimpleNamespace(
        id=run_id,
        name=run.state.name,
        tags=set(run.tags) - {"evalclimb"},
        message=run.state.message,
        summary="".join(artifact["data"] for artifact in artifacts if artifact["key"]),
    )
