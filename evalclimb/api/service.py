"""Runs evals as a team's service."""

import json
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress

from evalclimb.api.runtime import EvalPath, run_async
from evalclimb.api.server import lasting_server, prefect_server
from evalclimb.deployments.server import generated_password, start_ui_server
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.spec.evalfile import EvalFile


class Deployed(Result):
    pool: str
    deployments: list[str]


def serve(
    eval_files: Sequence[EvalPath], *, port: int, on_ready: Callable[[str, str | None], None]
) -> None:
    """Serves until Ctrl-C or SIGTERM. `on_ready` gets the UI's address, and a password of ours."""
    from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL

    from evalclimb.deployments.serving import serve_deployments

    evals = _load(eval_files)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # also while the server starts
    # Prefect's runner answers an early or a second signal with `sys.exit(0)`.
    with suppress(KeyboardInterrupt, SystemExit):
        server = lasting_server() or start_ui_server(port)
        is_own = not PREFECT_API_URL.value()
        ui = PREFECT_UI_URL.value() or server.api.removesuffix("/api")
        password = server.password if is_own and server.password == generated_password() else None
        with prefect_server(server):
            run_async(serve_deployments(evals, lambda: on_ready(ui, password)))


def deploy(
    eval_files: Sequence[EvalPath],
    *,
    pool: str,
    image: str | None = None,
    workdir: str | None = None,
    job_variables: Sequence[str] = (),
) -> Deployed:
    """Hands the same deployments to a work pool. Each job variable is written `NAME=VALUE`."""
    from evalclimb.deployments.catalog import Pool
    from evalclimb.deployments.serving import deploy_to_pool

    evals = _load(eval_files)
    variables = dict(map(_job_variable, job_variables)) | ({"image": image} if image else {})
    if workdir and not workdir.startswith("/"):
        raise InputError(f"--workdir: {workdir!r} must be an absolute path, such as /app.")
    if not lasting_server():
        raise InputError("A work pool needs a Prefect server. Set PREFECT_API_URL to your team's.")
    with prefect_server():
        names = run_async(deploy_to_pool(evals, Pool(pool, variables, workdir)))
    return Deployed(pool=pool, deployments=names)


def _job_variable(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--job-variable: write {text!r} as NAME=VALUE.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _load(eval_files: Sequence[EvalPath]) -> list[EvalFile]:
    """Blocks stay unresolved, because the UI in which they are made is not up yet."""
    from evalclimb.deployments.catalog import check_names

    evals = [EvalFile.load(eval_file) for eval_file in eval_files]
    check_names(evals)
    return evals
