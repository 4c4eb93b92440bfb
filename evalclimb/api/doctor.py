"""Tries each part of an eval once, so that a fault is found before a run pays for it."""

import uuid
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from tempfile import TemporaryDirectory

from attrs import evolve
from pydantic import ValidationError

from evalclimb.api.runtime import EvalPath, open_context, run_async
from evalclimb.api.server import prefect_server
from evalclimb.engine.apps.app import CrashError
from evalclimb.engine.apps.choose import open_app
from evalclimb.engine.apps.metered import ONLY_LISTED_VARIABLES
from evalclimb.engine.apps.sandbox import is_sandboxed, mechanism, why_unconfined
from evalclimb.engine.apps.secrets import Secrets
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.names import same_model
from evalclimb.engine.models.prices import is_priced
from evalclimb.engine.models.session import STRUCTURED_ROLES, Models, Ready, open_models
from evalclimb.engine.models.spend import Role, spent
from evalclimb.engine.models.stops import FINISHED
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import CheckFailedError, EvalclimbError, ServiceError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.spec.app import AppSpec
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.ground.store.history import History
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.builder import source_files
from evalclimb.stages.cases.sources import Gatherer, preview_sources
from evalclimb.tasks.build import pull
from evalclimb.tasks.roles import later_models

# No case of the eval is sent anywhere.
GREETING = Case(id="doctor", input="Hello. Please answer in a few words.")
Examination = Callable[[], Awaitable[str]]
"""Returns what it found, or raises what is wrong."""


class Check(Frozen):
    part: str
    passed: bool
    detail: str


class Diagnosis(Result):
    checks: list[Check]
    calls: int
    cost_usd: float | None

    @property
    def exit_code(self) -> int:
        return 0 if all(check.passed for check in self.checks) else CheckFailedError.exit_code


def doctor(eval_file: EvalPath) -> Diagnosis:
    """Checks the store, the sandbox and the sources, and makes one small call for each role."""
    context = open_context(eval_file)
    has_blocks = any(source.block for source in context.spec.cases)
    with prefect_server() if has_blocks else nullcontext(), TemporaryDirectory() as scratch:
        # The calls are metered apart from the eval's store, which may be what is broken.
        metered = evolve(context, store=Store(scratch)).for_run("doctor")
        checks = run_async(_examine(context, metered))
        spend = spent(metered.store, metered.run)
    return Diagnosis(checks=checks, calls=spend.calls, cost_usd=spend.usd)


async def _examine(context: RunContext, metered: RunContext) -> list[Check]:
    async with open_models(metered) as models:
        parts: list[tuple[str, Examination]] = [
            ("store", partial(_store, context.history)),
            ("sandbox", partial(_sandbox, context.spec.app)),
            *(
                (f"source {source.block or source.path}", partial(_source, context, source))
                for source in context.spec.cases
            ),
            ("app", partial(_app, context, models)),
            *(
                (f"{role} {spec.model}", partial(_model, context.eval_file, models, role, spec))
                for role, spec in later_models(context, climbing=True)
            ),
        ]
        return [await _check(context, part, examination) for part, examination in parts]


async def _check(context: RunContext, part: str, examination: Examination) -> Check:
    try:
        return Check(part=part, passed=True, detail=Secrets(context).hide(await examination()))
    except EvalclimbError as error:
        return Check(part=part, passed=False, detail=Secrets(context).hide_in_error(str(error)))


async def _store(history: History) -> str:
    store, name = history.store, f".{uuid.uuid4().hex}.tmp"
    store.put(name, b"")
    try:
        store.files.fs.rm_file(f"{store.root}/{name}")
    except OSError as error:
        raise ServiceError(f"Cannot remove a file from {store.url}: {error}") from None
    return f"{store.url} is writable, and holds {counted(len(history.runs()), 'run')}."


async def _sandbox(app: AppSpec) -> str:
    if not app.runs_code:
        return "Not needed, since the app runs no code on this machine."
    if is_sandboxed(app):
        return f"The app's code runs under {mechanism()}, which passed a probe."
    return f"There is none ({why_unconfined(app)}), so the app's code could read the answers."


async def _source(context: RunContext, source: SourceSpec) -> str:
    if not source.block:
        files = source_files(context.eval_file, source)
        found = preview_sources(source.path or "", Gatherer.of(context.spec), [(source, files)])
        return f"It gives {counted(len(found.cases), 'case')}, with {len(found.skipped):,} skipped."
    pulled = await pull(context, source)
    pulled.folder.cleanup()  # the watermark stays where it is
    return f"It has {counted(len(pulled.receipts), 'new record')}."


async def _app(context: RunContext, models: Models) -> str:
    app = context.spec.app
    if app.logged:
        return "Its answers are logged, so it is not called."
    try:
        async with open_app(context, models) as opened:
            response = await opened.answer(GREETING, context.baseline(), Meter())
    except CrashError as error:
        raise CheckFailedError(
            f"{str(error).rstrip()}\nIt was sent a greeting. If it needs a real case, try it with "
            "`evalclimb run --sample 1`."
            + (f" {ONLY_LISTED_VARIABLES}" if app.runs_code and app.isolation != "none" else "")
        ) from None
    if response.stop_reason not in FINISHED:
        raise CheckFailedError(f"Its reply stopped early ({response.stop_reason}).")
    if app.labels and response.answer not in app.labels:
        raise CheckFailedError(
            f"It answered {response.answer[:60]!r}, which is not in `app.labels`."
        )
    if app.is_users_own or app.model_spec is None:
        return "It answered."
    return _answered(context.eval_file, app.model_spec, response.served_model)


async def _model(eval_file: EvalFile, models: Models, role: Role, spec: ModelSpec) -> str:
    reply = await models.probe(spec, role)
    try:
        if role in STRUCTURED_ROLES:
            Ready.model_validate_json(reply.text)
    except ValidationError:
        raise CheckFailedError(
            f"It must answer in a JSON schema, and wrote {reply.text[:60]!r} "
            f"({reply.stop_reason}). Use a server with structured output."
        ) from None
    return _answered(eval_file, spec, reply.served_model)


def _answered(eval_file: EvalFile, spec: ModelSpec, served: str | None) -> str:
    if not same_model(spec.model, served):
        raise CheckFailedError(f"Asked for {spec.model}, but {served} answered.")
    if is_priced(spec, eval_file.spec.prices):
        return f"{served or spec.model} answered."
    return f"{served or spec.model} answered. Its price is unknown; add it under `prices`."
