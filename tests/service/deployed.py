"""Runs a deployment's flow in this process."""

import asyncio
from types import SimpleNamespace

from prefect import get_client
from prefect.flow_engine import run_flow

from evalclimb.deployments import entrypoints


def start(context, flow, **form):
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(f"{flow}/{context.spec.name}")
        run = client.create_flow_run_from_deployment(deployment.id, parameters=form)
        state = asyncio.run(run_flow(getattr(entrypoints, flow), run, form, return_type="state"))
        wanted = {"flow_runs": {"id": {"any_": [str(run.id)]}}}
        artifacts = client.request("POST", "/artifacts/filter", json=wanted).json()
    summary = "".join(artifact["data"] for artifact in artifacts if artifact["key"])
    return SimpleNamespace(name=state.name, message=state.message, summary=summary)
