"""A conversation as tokens, laid out by the model's own chat template."""

import json
import re
from collections.abc import Sequence
from datetime import date
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import CallError, InputError

# Some templates print today's date, which would change a prompt's score from day to day.
_TODAY = date(2025, 7, 1)
_SLOT = re.compile(r"\x00(\d+)\x00")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class ChatTemplate:
    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        file = folder / "chat_template.jinja"
        source = file.read_text("utf-8") if file.exists() else settings.get("chat_template")
        if not isinstance(source, str):
            raise InputError(f"{folder}: the model has no chat template. Use its instruct version.")
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # A control token spelt out in a case stays text; only the template can write one.
        self._tokenizer.encode_special_tokens = True
        added = self._tokenizer.get_added_tokens_decoder()
        self._controls = {token.content: id_ for id_, token in added.items() if token.special}
        spellings = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, spellings))})")

        named = {key: settings.get(key) or "" for key in ("bos_token", "eos_token")}
        named = {k: v["content"] if isinstance(v, dict) else v for k, v in named.items()}
        self.end_token: int | None = self._controls.get(named["eos_token"])
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._template = jinja.from_string(
            re.sub(r"{%-?\s*(end)?generation\s*-?%}", "{# marks what is trained on #}", source),
            globals=named | {"strftime_now": _TODAY.strftime, "raise_exception": _refuse},
        )

    def prompt(self, system: str, messages: Sequence[Message]) -> tuple[tuple[int, ...], list[int]]:
        """The tokens before the first message's text, and the rest."""
        turns = [("system", system.rstrip())] if system.strip() else []
        first = len(turns)
        turns += [(message.role, message.text) for message in messages]
        slots = [{"role": role, "content": f"\0{index}\0"} for index, (role, _) in enumerate(turns)]
        try:
            layout = self._template.render(
                messages=slots, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError as error:
            raise CallError(f"The model's chat template refuses these turns: {error}") from None
        texts = [text for _, text in turns]
        tokens = self._fill(layout, texts)
        opening = self._fill(layout.partition(f"\0{first}\0")[0], texts)
        pairs = zip(opening, tokens[:-1], strict=False)
        prefix = tuple(token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return prefix, tokens[len(prefix) :]

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens))

    def _fill(self, layout: str, texts: list[str]) -> list[int]:
        tokens: list[int] = []
        for piece in self._control.split(layout):
            if piece in self._controls:
                tokens.append(self._controls[piece])
            else:
                tokens += self.encode(_SLOT.sub(lambda slot: texts[int(slot[1])], piece))
        return tokens
