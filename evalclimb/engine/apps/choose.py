"""Opens the kind of app that an eval file names, with its simulated user."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from evalclimb.engine.apps.app import App, Assignment, Response, warn_once
from evalclimb.engine.apps.model_app import AgentApp, ModelApp, Toolbox
from evalclimb.engine.apps.own_app import Caller, CodeApp
from evalclimb.engine.apps.simulated_user import playing, simulated_user
from evalclimb.engine.apps.user_code import UserCode
from evalclimb.engine.models.session import Models
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.project import Project


class AppUnderTest:
    """The one door between cases and an app. What the app must not see stays on this side."""

    def __init__(self, project: Project, app: App, models: Models) -> None:
        self._project = project
        self._app = app
        self._spec = project.spec.app.user
        self._user = simulated_user(project, self._spec, models) if self._spec else None

    async def answer(self, case: Case, variant: Variant) -> Response:
        """Makes one attempt at a case, and fails as `App.run` does."""
        if case.scenario and self._user and self._spec:
            async with playing(self._user, self._spec, case) as user:
                return await self._app.run(Assignment.of(case, variant, user))
        if case.scenario:
            remedy = "Add one under `app`, such as `user: {model: claude-sonnet-5-6}`."
            if not case.input:
                problem = f"case {case.id} is a scenario, which needs a simulated user."
                raise InputError(f"{self._project.path}: app.user: {problem} {remedy}")
            warn_once(self._project, f"Scenarios are not played without a simulated user. {remedy}")
        return await self._app.run(Assignment.of(case, variant))


def app_code(project: Project) -> UserCode | None:
    """Returns the app's function, command or tools, if it has any."""
    app = project.spec.app
    programs = [app.python, app.command, *(tool.python for tool in app.tools)]
    named = [program for program in programs if program]
    return UserCode(project, project.app_root, named) if named else None


@asynccontextmanager
async def open_app(project: Project, models: Models) -> AsyncIterator[AppUnderTest]:
    spec, code = project.spec.app, app_code(project)
    if spec.url:
        from evalclimb.engine.apps.http_app import HttpApp  # aiohttp is slow to import

        async with aclosing(HttpApp(spec, Caller(project, models.ledger))) as app:
            yield AppUnderTest(project, app, models)
    elif code is None:
        yield AppUnderTest(project, ModelApp(spec, models), models)
    elif spec.tools:
        yield AppUnderTest(project, AgentApp(spec, models, Toolbox(spec.tools, code)), models)
    else:
        yield AppUnderTest(project, CodeApp(spec, Caller(project, models.ledger), code), models)
