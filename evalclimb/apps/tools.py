"""The user's Python functions as Claude's tools."""

import asyncio
import json
from typing import Any

from evalclimb.apps.user_code import RaisedError, Session, UserCode
from evalclimb.conversation import ToolCall
from evalclimb.errors import InputError
from evalclimb.spec.app import ToolSpec
from evalclimb.variant import Variant


class Toolbox:
    def __init__(self, tools: tuple[ToolSpec, ...], code: UserCode) -> None:
        self.code = code
        self._tools = {tool.python.rpartition(":")[2]: tool for tool in tools}
        if len(self._tools) < len(tools):
            raise InputError("app.tools: two tools have the same function name; rename one.")
        self._described: dict[str, dict[str, Any]] = {}
        self._describing = asyncio.Lock()

    async def definitions(self, variant: Variant) -> list[dict[str, Any]]:
        async with self._describing:
            if not self._described:
                async with self.code.session(variant, {}) as session:
                    self._described = {
                        name: await session.describe(tool.python)
                        for name, tool in self._tools.items()
                    }
        return [
            self._described[name]
            | ({"description": variant.files[tool.description]} if tool.description else {})
            for name, tool in self._tools.items()
        ]

    async def call(self, session: Session, name: str, arguments: dict[str, Any]) -> ToolCall:
        """A tool that raises tells the model so, as it would in production."""
        if name not in self._tools:
            return ToolCall(name=name, arguments=arguments, result="No such tool.", is_error=True)
        try:
            value = await session.call(self._tools[name].python, **arguments)
        except RaisedError as error:
            return ToolCall(name=name, arguments=arguments, result=error.summary, is_error=True)
        result = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return ToolCall(name=name, arguments=arguments, result=result)
