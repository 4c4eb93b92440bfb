"""What OpenAI's two APIs share: model names, the prompt cache and service tiers."""

import json
import re

from tests.scripted.script import require, tokens_in

SHORTEST_CACHED = 1024


def is_recent(model):
    """From GPT-5.6, tools need the Responses API, and the cache needs a breakpoint."""
    found = re.match(r"gpt-(\d)(?:\.(\d))?", model)
    return bool(found) and (int(found[1]), int(found[2] or 0)) >= (5, 6)


class OpenAi:
    def __init__(self):
        self.aliases = {"gpt-5.6": "gpt-5.6-sol"}
        """A test may add an Azure deployment, whose name is free text."""
        self._cached = set()

    def served(self, request):
        return self.aliases.get(request.model, request.model)

    def check(self, request):
        is_marked = re.search(r'"prompt_cache_(options|breakpoint)"', request.text)
        is_known = is_recent(self.served(request))
        require(is_known or not is_marked, "prompt_cache_breakpoint is not supported")

    def tier(self, request):
        asked = request.body.get("service_tier", "auto")
        return {"fast": "priority", "auto": "default"}.get(asked, asked)

    def cache_use(self, request, tokens):
        """Older models cache a long prefix unasked, and for free. Newer ones charge for writing."""
        model, shared = self.served(request), tokens_in(request.system)
        is_marked = "prompt_cache_breakpoint" in json.dumps(request.turns[:1])
        is_shared = shared >= SHORTEST_CACHED and (is_marked or not is_recent(model))
        read = shared * (is_shared and (model, request.system) in self._cached)
        if is_shared:
            self._cached.add((model, request.system))
        is_implicit = (request.body.get("prompt_cache_options") or {}).get("mode") != "explicit"
        kept = tokens if is_implicit and tokens >= SHORTEST_CACHED else shared * is_shared
        return {"cached_tokens": read, "cache_write_tokens": max(0, kept - read) * is_recent(model)}
