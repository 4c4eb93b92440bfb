"""The way to the model, SmolLM3-3B. Users cannot wait, so a question gets one short call."""

import json
import os
import urllib.request

MAX_TOKENS = 24
_asked: list[str] = []


def ask(system: str, user: str) -> str:
    """Returns the model's reply, cut off after MAX_TOKENS tokens. A second call raises."""
    if _asked:
        raise RuntimeError("Only one call is allowed for each question.")
    _asked.append(user)
    body = json.dumps({"system": system, "user": user, "max_tokens": MAX_TOKENS}).encode()
    request = urllib.request.Request(
        os.environ["MODEL_URL"], body, {"content-type": "application/json"}
    )
    with urllib.request.urlopen(request) as reply:
        return str(json.load(reply)["text"])
