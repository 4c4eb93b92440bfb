"""Swaps the keys and addresses that a user's code would have had for the gateway's."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from evalclimb.engine.apps.env_files import env_files
from evalclimb.engine.apps.user_code import UserCode
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.models.gateway.channel import HOST, Channel, Setting

if TYPE_CHECKING:
    from evalclimb.ground.spec.section import ProviderName

# LangChain and LiteLLM have names of their own for an address.
_NAME = re.compile(r"(ANTHROPIC|OPENAI)_(?:(API_KEY|AUTH_TOKEN)|BASE_URL|API_BASE|API_URL)")
_LINE = re.compile(rf"^([ \t#]*(?:export[ \t]+)?(?P<name>{_NAME.pattern})[ \t]*[=:]).*", re.M)
_USUAL_ADDRESSES = {
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
}
_ALWAYS_LOADED = (".env", ".env.local")


class StandIns:
    """Each value gets a stand-in of its own, so the code picks among them as it always did."""

    def __init__(self, context: RunContext, code: UserCode) -> None:
        start, root = code.layout.start, code.layout.root
        files = {
            path: {name: _expanded(value, found) for name, value in found.items() if value}
            for path, found in env_files(context).variables.items()
            if path.is_relative_to(root)
        }
        self._files = {
            os.path.relpath(path, start): (path.read_text("utf-8-sig", "replace"), settings)
            for path, found in files.items()
            if (settings := _settings(found)) and path.is_file()
        }
        of_shell = {name: value for name, value in os.environ.items() if value}
        given = {name: value for name, value in code.variables.items() if value}
        own = {folder for path in (start / ".env", *code.layout.needed) for folder in path.parents}
        loaded = _loaded({path: files[path] for path in files if path.parent in own}, start)
        if not any(it.is_key for it in _settings(loaded | given).values()):
            loaded = _elsewhere(files, start) | loaded
        # The code is always given an address, which must not hide the one in its `.env` file.
        self._variables = _settings(_USUAL_ADDRESSES | of_shell | loaded | given)
        self._past_proxy = _past_proxy(loaded | given)

    def variables(self, channel: Channel) -> dict[str, str]:
        swapped = {name: channel.stand_in(setting) for name, setting in self._variables.items()}
        return swapped | self._past_proxy

    def files(self, channel: Channel) -> dict[str, str]:
        """Returns the `.env` files that name a key or an address, by their names in a trial."""
        return {name: _swapped(*self._files[name], channel) for name in self._files}


def _settings(variables: Mapping[str, str]) -> dict[str, Setting]:
    settings = {}
    for name, value in variables.items():
        if found := _NAME.fullmatch(name):
            provider: ProviderName = "openai" if found[1] == "OPENAI" else "anthropic"
            settings[name] = Setting(provider, value.strip(), is_key=bool(found[2]))
    return settings


def _swapped(text: str, settings: Mapping[str, Setting], channel: Channel) -> str:
    def swap(line: re.Match[str]) -> str:
        setting = settings.get(line["name"])
        return line[1] + (channel.stand_in(setting) if setting else "")

    return _LINE.sub(swap, text)


def _loaded(files: Mapping[Path, dict[str, str]], start: Path) -> dict[str, str]:
    """Returns what the files set together. A nearer file wins, and `.env.local` over `.env`."""
    paths = [path for path in files if path.name in _ALWAYS_LOADED] or list(files)
    paths.sort(key=lambda path: (-_distance(path, start), path.name))
    return {name: value for path in paths for name, value in files[path].items()}


def _elsewhere(files: Mapping[Path, dict[str, str]], start: Path) -> dict[str, str]:
    """Returns the nearest file that has a key. Two may be of two programs, so none are mixed."""
    keyed = [path for path in files if any(it.is_key for it in _settings(files[path]).values())]
    keyed.sort(key=lambda path: (path.name not in _ALWAYS_LOADED, _distance(path, start)))
    return files[keyed[0]] if keyed else {}


def _distance(path: Path, start: Path) -> int:
    return len(Path(os.path.relpath(path, start)).parts)


def _expanded(value: str, beside: Mapping[str, str]) -> str:
    def filled(found: re.Match[str]) -> str:
        return os.environ.get(found[1]) or beside.get(found[1]) or found[2] or ""

    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", filled, value)


def _past_proxy(variables: Mapping[str, str]) -> dict[str, str]:
    """A company's proxy could not reach the gateway, which goes through that proxy itself."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in variables):
        return {}
    listed = variables.get("no_proxy") or variables.get("NO_PROXY")
    hosts = listed if listed == "*" else ",".join(filter(None, [listed, HOST]))
    return {"no_proxy": hosts, "NO_PROXY": hosts}
