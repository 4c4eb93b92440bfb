"""Saves transformers' tokens and logits for one conversation. It imports nothing of evalclimb."""

import json
import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MESSAGES = [
    {"role": "system", "content": "You answer questions for an outdoor shop. Be brief."},
    {"role": "user", "content": "My tent pole snapped on the 2nd night. Can you mend it?"},
    {"role": "assistant", "content": "Yes. Send us the pole, and we will repair or replace it."},
    {"role": "user", "content": "Thanks! How much does that cost, and how long will it take?"},
]


def main(name: str, target: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    dated = tokenizer.chat_template.replace('strftime_now("%d %B %Y")', '"01 July 2025"')
    tokens = tokenizer.apply_chat_template(
        MESSAGES,
        add_generation_prompt=True,
        enable_thinking=False,
        chat_template=dated,
        return_dict=False,
    )
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    # One layer at a time is float32, which halves the memory and changes no figure.
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda module, _: module.float() and None)
        layer.register_forward_hook(lambda module, *_: module.bfloat16() and None)
    for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
        module.float()
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0].numpy()
    np.savez(target, messages=json.dumps(MESSAGES), tokens=tokens, logits=logits)


if __name__ == "__main__":
    main(*sys.argv[1:])
