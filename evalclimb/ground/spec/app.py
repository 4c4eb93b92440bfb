"""The `app` section."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from evalclimb.ground.base.variant import split_constant
from evalclimb.ground.spec.section import ModelSpec, OptionalModel, Section


def _check_function(target: str) -> str:
    file, _, name = target.rpartition(":")
    is_module = all(part.isidentifier() for part in file.split("."))
    if not (file.endswith(".py") or is_module) or not name.isidentifier():
        raise ValueError('write it as "file.py:function" or "package.module:function"')
    return target


PythonFunction = Annotated[str, AfterValidator(_check_function)]


class ToolSpec(Section):
    python: PythonFunction
    """The tool, as `file.py:function`."""
    description: str | None = None
    """A file that describes the tool, which a climb may edit. Default: its docstring."""


class UserSpec(OptionalModel):
    """Name a `model` or a `python` function."""

    python: PythonFunction | None = None
    """Your own simulated user, as `file.py:function`."""
    instructions: str | None = None
    """A text file that tells the model more about how your users behave."""
    sees: tuple[str, ...] | None = None
    """The `metadata` keys that the user is shown. Default: all for a function, and for a model
    those that no grader reads."""
    max_turns: int = Field(10, ge=1, le=200)
    """The most messages that the user writes."""
    ends_on: tuple[str, ...] = ()
    """Tools whose call ends the conversation, such as a handover."""
    max_call_usd: float | None = Field(None, gt=0)
    """Like `app.max_call_usd`, for one turn of your function."""

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if bool(self.python) == bool(self.model):
            raise ValueError("name the simulated user with either model or python")
        if self.python and self.instructions:
            raise ValueError("only a model reads `instructions`; remove them or name a model")
        return self


class AppSpec(OptionalModel):
    """Name a `model`, or one of `python`, `command`, `agent`, `url` and `logged`."""

    system: str | None = None
    """The system prompt, which a climb may edit: a file, or a constant as `file.py:NAME`."""
    files: tuple[str, ...] = ()
    """Other files, constants and folders that a climb may edit. A model app gets them after its
    system prompt."""
    labels: tuple[str, ...] = ()
    """The allowed answers, for a classifier."""
    tools: tuple[ToolSpec, ...] = ()
    """A list of Python functions that the model may call."""
    max_tokens: int | None = Field(None, ge=1)
    """The limit of one reply, thinking included. Default: 4,096, or 16,000 or more for a model that
    thinks."""
    max_turns: int = Field(20, ge=1)
    """The most model calls in one tool loop."""
    python: PythonFunction | None = None
    """Your function, as `file.py:function` or `package.module:function`."""
    command: tuple[str, ...] | None = Field(None, min_length=1)
    """Your program and its arguments. It reads and prints JSON."""
    agent: Literal["claude-code"] | None = None
    """A coding agent to run on each case."""
    url: str | None = None
    """Your HTTP endpoint."""
    logged: bool = False
    """Call no app, and grade the logged answers. Such an eval cannot be climbed."""
    user: UserSpec | None = None
    """A simulated user, for cases that have a `scenario`."""
    env: tuple[str, ...] | dict[str, SecretStr] = ()
    """Environment variables for your code: a list of names, or a mapping to values."""
    headers: dict[str, SecretStr] = {}
    """HTTP headers for `url`. Here and in `url` and `env`, `${NAME}` is read from the
    environment."""
    timeout_s: float = Field(300, gt=0)
    """Seconds that one trial of your code may take."""
    isolation: Literal["auto", "sandbox", "process", "none"] = "auto"
    """How your code is kept away from the answers and your other files."""
    root: str | None = None
    """The folder that is copied for each trial. Default: the smallest that holds every named
    file."""
    reads: tuple[str, ...] = ()
    """Other files or folders that your code may read. They are not copied."""
    max_call_usd: float | None = Field(None, gt=0)
    """The most that one request to your app can cost. `budget_usd` needs it if the gateway cannot
    see the app's model calls."""
    gateway: bool = True
    """If false, your code gets the real API keys, and its model calls are not recorded."""

    @property
    def is_users_own(self) -> bool:
        return bool(self.python or self.command or self.agent or self.url)

    @property
    def runs_code(self) -> bool:
        """Whether a trial runs the user's code on this machine."""
        return bool(self.python or self.command or self.agent or self.tools)

    @property
    def model_spec(self) -> ModelSpec | None:
        """The app's model as another role borrows it, without the app's own parameters."""
        own = super().model_spec
        return own and own.model_copy(update={"temperature": None, "parameters": {}})

    @property
    def editable(self) -> list[str]:
        """The files, constants and folders that a climb may edit, the system prompt first."""
        names = [self.system, *self.files, *(tool.description for tool in self.tools)]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def editable_paths(self) -> list[str]:
        """The files and folders that hold them."""
        return list(dict.fromkeys(split_constant(target)[0] for target in self.editable))

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("http://", "https://", "${")):
            raise ValueError("start it with http:// or https://")
        return url

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        named = ("python", "command", "agent", "url", "logged")
        kinds = [key for key in named if getattr(self, key)]
        if len(kinds) > 1:
            raise ValueError(f"it has both {kinds[0]} and {kinds[1]}; keep one")
        if not kinds and not self.model:
            raise ValueError(f"name the app with one of: model, {', '.join(named)}")
        if self.tools and (kinds or self.is_local):
            raise ValueError("tools need a hosted model as the app; remove them or name one")
        if self.user and self.logged:
            raise ValueError("logged answers cannot talk to a simulated user; remove `user`")
        if kinds and (self.temperature is not None or self.parameters):
            raise ValueError("temperature and parameters need a model as the app; remove them")
        if self.isolation == "none" and (self.command or self.agent):
            raise ValueError("a command cannot run in-process; use isolation: process")
        if self.agent and (not self.model or self.is_local):
            raise ValueError("name the Claude model that the agent uses, under `model`")
        return self
