"""Opens the kind of app that an eval file names."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from evalclimb.apps.app import App
from evalclimb.apps.model_app import AgentApp, ModelApp
from evalclimb.apps.own_app import Caller, CodeApp, HttpApp
from evalclimb.apps.tools import Toolbox
from evalclimb.apps.user_code import UserCode
from evalclimb.models.session import Models
from evalclimb.project import Project


def app_code(project: Project) -> UserCode | None:
    app = project.spec.app
    programs = [app.python, app.command, *(tool.python for tool in app.tools)]
    named = [program for program in programs if program]
    return UserCode(project, project.app_root, named) if named else None


@asynccontextmanager
async def open_app(project: Project, models: Models) -> AsyncIterator[App]:
    spec, code = project.spec.app, app_code(project)
    if spec.url:
        from evalclimb.apps.endpoint import Endpoint  # aiohttp is slow to import

        async with aclosing(Endpoint(spec)) as endpoint:
            yield HttpApp(Caller(project, models.ledger), endpoint.send)
    elif code is None:
        yield ModelApp(spec, models)
    elif spec.tools:
        yield AgentApp(spec, models, Toolbox(spec.tools, code))
    else:
        yield CodeApp(project, Caller(project, models.ledger), code)
