"""Tries each model once, before the app's trials are paid for.

The app needs no try of its own: its first calls are that, and a refusal of all stops the run.
"""

from evalclimb.engine.apps.secrets import Secrets
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.specs import judges
from evalclimb.engine.models.hosted import has_answered
from evalclimb.engine.models.session import open_models
from evalclimb.engine.models.spend import Role
from evalclimb.ground.base.errors import CallError, ServiceError, TransientError, quoting_no_case
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.stages.climb.preflight import can_patch
from evalclimb.stages.climb.proposers.choose import proposer_model
from evalclimb.tasks.step import step


def later_models(
    eval_file: EvalFile, by_hand: bool, climbing: bool
) -> list[tuple[Role, ModelSpec]]:
    """Returns the models that are first called after the app has been, each with its role."""
    app, climb = eval_file.spec.app, eval_file.spec.climb
    named: list[tuple[Role, ModelSpec | None]] = [
        ("judge", it.model_spec) for it in judges(eval_file.spec.graders)
    ]
    named.append(("user", app.user.model_spec if app.user else None))
    if climbing and can_patch(eval_file, by_hand):
        named.append(("proposer", proposer_model(eval_file, by_hand)))
    if climbing and climb.objective != "quality" and not app.is_users_own and app.model_spec:
        for option in climb.ladder:
            settings = {"model": option.model or app.model, "effort": option.effort}
            named.append(("app", app.model_spec.model_copy(update=settings)))
    return [(role, spec) for role, spec in dict.fromkeys(named) if spec]


async def try_roles(context: RunContext, climbing: bool = False) -> None:
    """Makes one small call to each hosted model that has not yet answered in this run."""
    task = _try_role.with_options(retries=context.spec.faults.retries)
    untried = [
        (role, spec)
        for role, spec in later_models(context.eval_file, context.by_hand, climbing)
        if not (spec.is_local or has_answered(context, role, spec))
    ]
    for role, spec in untried:
        with quoting_no_case():
            try:
                await task(context, role, spec)
            except TransientError as error:
                if not error.rate_limited:  # a busy model is there, and the runner paces its calls
                    raise ServiceError(str(error), {"run": context.run}) from None


@step("try a model", "try the {role}")
async def _try_role(context: RunContext, role: Role, spec: ModelSpec) -> None:
    try:
        async with open_models(context) as models:
            await models.probe(spec, role)
    except (CallError, ServiceError) as error:
        cause = Secrets(context).hide_in_error(str(error))
        message = f"The {role} cannot be called, so no trial has been started. {cause}"
        if isinstance(error, TransientError):
            raise TransientError(message, error.retry_after_s, error.rate_limited) from None
        kind = type(error) if isinstance(error, ServiceError) else ServiceError
        raise kind(message, {"run": context.run}) from None
