"""Compares converted models with transformers. Needs torch and transformers, in any environment:

OTHER/bin/python benchmarks/real/logits_reference.py MODEL reference.npz
python -m benchmarks.real.logits MODEL reference.npz [--float32]
"""

import argparse
import json
import tempfile
from pathlib import Path

import ctranslate2
import numpy as np

from evalclimb.engine.models.local.chat import ChatTemplate
from evalclimb.engine.models.local.checkpoint import download
from evalclimb.engine.models.local.convert import convert, converted
from evalclimb.ground.base.conversation import Message


def compare(folder: Path, tokens: list[int], reference: np.ndarray) -> str:
    batch = ctranslate2.Generator(str(folder)).forward_batch([tokens])
    ours = np.array(batch)[0]
    log_p, log_q = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in (reference, ours))
    divergence = (np.exp(log_p) * (log_p - log_q)).sum(axis=1)
    agreed = int((ours.argmax(axis=1) == reference.argmax(axis=1)).sum())
    return (
        f"same top token at {agreed} of {len(tokens)} positions; mean KL {divergence.mean():.2g} "
        f"nats; largest logit difference {np.abs(ours - reference).max():.2g}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("reference", type=Path)
    parser.add_argument("--float32", action="store_true", help="also convert without quantising")
    given = parser.parse_args()
    saved = np.load(given.reference)
    tokens, logits = saved["tokens"].tolist(), saved["logits"]
    system, *turns = json.loads(str(saved["messages"]))
    folder = converted(given.model, Path())
    messages = [Message(role=turn["role"], text=turn["content"]) for turn in turns]
    prefix, rest = ChatTemplate(folder).prompt(system["content"], messages)
    print("same tokens:", [*prefix, *rest] == tokens)
    print("int8:", compare(folder, tokens, logits))
    if given.float32:
        with tempfile.TemporaryDirectory() as scratch:
            convert(download(given.model), Path(scratch), int8=False)
            print("float32:", compare(Path(scratch), tokens, logits))


if __name__ == "__main__":
    main()
