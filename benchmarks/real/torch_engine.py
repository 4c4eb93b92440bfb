"""Runs SmolLM3 with 8-bit weights on PyTorch, for benchmarks whose prompts are long.

The product's engine gives every call its own copy of the system prompt's cache, so with a prompt of
a thousand tokens it writes for three calls at a time. Here a hundred calls share one copy.
"""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from safetensors.torch import load_file
from torch import Tensor

from benchmarks.real.tasks import MODEL
from evalclimb.engine.models.local import engine, model
from evalclimb.engine.models.local.checkpoint import ModelConfig, download
from evalclimb.engine.models.local.engine import Generated, Request

_BATCH, _ROWS, _WORTH_SHARING = 128, 192, 16
_PROMPT_TOKENS = 32_000  # reading a prompt again costs more than a batch of calls
_CACHED_TOKENS = 32_000  # 2.4 GB
Tokens = tuple[int, ...]
Cache = list[Tensor]
"""For each layer, the keys and values: 2 x calls x heads x tokens x head size."""


def install() -> None:
    """Makes every `local:` model of this process run here."""
    model.Engine = TorchEngine  # type: ignore[attr-defined]
    engine.next_batch = _next_batch
    torch.backends.quantized.engine = "fbgemm"  # it packs weights once, which small batches need


def _next_batch(pending: Sequence[Request], room_tokens: int) -> list[Request]:
    """Only the system prompt is sure to be shared, so the rest must fit for each call."""
    kind = pending[0].prefix, pending[0].wants_logits
    alike = [request for request in pending if (request.prefix, request.wants_logits) == kind]
    longest = max(len(request.rest) + request.max_tokens for request in alike)
    alike.sort(key=lambda request: list(request.rest))  # neighbours then share the most
    return alike[: min(_BATCH, max(1, _CACHED_TOKENS // longest))]


def _shared(prompts: Sequence[Sequence[int]]) -> int:
    """Counts the tokens that all of them start with."""
    columns = zip(*prompts, strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))


def _distinct(tokens: Tensor, is_start: bool) -> tuple[Tensor, Tensor]:
    """Calls that start alike, as with one table, need that start read only once.

    Returns which of the tokens to read, and for each token the one read that stands for it.
    """
    known: dict[tuple[int, int], int] = {}
    first: list[int] = []
    stands_for: list[int] = []
    for call, row in enumerate(tokens.tolist()):
        before = -1 if is_start else -2 - call
        for token in (token for token in row if token >= 0):
            if (before, token) not in known:
                known[before, token] = len(first)
                first.append(len(stands_for))
            before = known[before, token]
            stands_for.append(before)
    return torch.tensor(first), torch.tensor(stands_for)


def _quantised(values: Tensor) -> tuple[Tensor, Tensor]:
    scale = values.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    return (values / scale).round_(), scale


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None
) -> list[Tensor]:
    """Returns what the queries see, and the log of its weight. Heads that share keys go as one."""
    stacked = queries.reshape(len(keys), keys.shape[1], -1, keys.shape[3])
    if mask is not None:
        mask = mask.repeat(1, 1, queries.shape[1] // keys.shape[1], 1)
    seen, weight = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        stacked, keys, values, attn_mask=mask
    )
    return [seen.reshape(queries.shape), weight.reshape(queries.shape[:3])]


class _Linear:
    def __init__(self, *weights: Tensor) -> None:
        parts = [_quantised(rows.float()) for rows in torch.cat(weights).split(_ROWS)]
        whole = torch.cat([values.to(torch.int8) for values, _ in parts])
        scales = torch.cat([scale for _, scale in parts]).flatten()
        zeros = torch.zeros(len(scales), dtype=torch.int64)
        quantised = torch._make_per_channel_quantized_tensor(whole, scales.double(), zeros, 0)
        self._packed = torch.ops.quantized.linear_prepack(quantised, None)

    def __call__(self, rows: Tensor) -> Tensor:
        values, scale = _quantised(rows)
        multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
        return multiply(values, 1.0, 128, self._packed).mul_(scale)


class TorchEngine(engine.Engine):
    def __init__(self, folder: Path, config: ModelConfig, end_tokens: Sequence[int]) -> None:
        super().__init__(folder, config, end_tokens)
        self._config, self._size = config, config.hidden_size // config.num_attention_heads
        files = download(MODEL).glob("*.safetensors")
        weights = {name: it for file in files for name, it in load_file(file).items()}

        def layer(n: int) -> dict[str, Any]:
            def named(*names: str) -> list[Tensor]:
                return [weights[f"model.layers.{n}.{name}.weight"] for name in names]

            return {
                "norms": [w.float() for w in named("input_layernorm", "post_attention_layernorm")],
                "qkv": _Linear(*named(*(f"self_attn.{part}_proj" for part in "qkv"))),
                "out": _Linear(*named("self_attn.o_proj")),
                "up": _Linear(*named("mlp.gate_proj", "mlp.up_proj")),
                "down": _Linear(*named("mlp.down_proj")),
            }

        self._layers = [layer(n) for n in range(config.num_hidden_layers)]
        self._embeddings = weights["model.embed_tokens.weight"].clone()
        self._head, self._last_norm = (
            _Linear(self._embeddings),
            weights["model.norm.weight"].float(),
        )
        theta = config.rope.rope_theta or config.rope_theta
        self._speeds = theta ** -(torch.arange(0, self._size, 2) / self._size)
        self._prompts = LRUCache[Tokens, Cache](_PROMPT_TOKENS, lambda cache: cache[0].shape[3])

    def _read(self, prompt: Tokens) -> Cache:
        """Goes on from the known prompt that starts most like this one."""
        if prompt not in self._prompts:
            cache = self._empty(1, len(prompt))
            nearest = max(self._prompts, key=lambda known: _shared([known, prompt]), default=())
            read = _shared([nearest, prompt])
            for layer, known in zip(cache, self._prompts.get(nearest, []), strict=False):
                layer[:, :, :, :read] = known[:, :, :, :read]
            for start in range(read, len(prompt), _ROWS):
                tokens = torch.tensor([prompt[start : start + _ROWS]])
                present = torch.ones(1, start + tokens.shape[1], dtype=torch.bool)
                self._step(tokens, present, cache, [])
            self._prompts[prompt] = cache
        return self._prompts[prompt]

    def _empty(self, calls: int, tokens: int) -> Cache:
        shape = 2, calls, self._config.num_key_value_heads, tokens, self._size
        return [torch.zeros(shape, dtype=torch.bfloat16) for _ in self._layers]

    @torch.inference_mode()
    def _generate(self, batch: list[Request]) -> list[Generated]:
        alike = _shared([request.rest[:-1] for request in batch])
        alike = alike // _WORTH_SHARING * _WORTH_SHARING * (len(batch) > 1)
        shared = self._read((*batch[0].prefix, *batch[0].rest[:alike]))
        longest = max(len(request.rest) for request in batch)
        padded = [[-1] * (longest - len(it.rest)) + list(it.rest[alike:]) for it in batch]
        tokens = torch.tensor(padded)
        cache = self._empty(len(batch), tokens.shape[1] + max(it.max_tokens for it in batch))
        present = tokens >= 0
        written: list[list[int]] = [[] for _ in batch]
        last = [np.empty(0, np.float32)] * len(batch)
        numbers = torch.arange(len(batch))
        while (alive := present[:, -1]).any():
            if 2 * alive.sum() <= len(alive):
                numbers, tokens, present = numbers[alive], tokens[alive], present[alive]
                cache = [layer[:, alive] for layer in cache]
            going = present[:, -1].nonzero().flatten().tolist()
            logits = self._step(tokens, present, cache, shared)
            tokens = torch.full((len(numbers), 1), -1)
            for row, scores, token in zip(going, logits, logits.argmax(1).tolist(), strict=True):
                request, reply = batch[numbers[row]], written[numbers[row]]
                reply.append(token)
                is_over = token in self._end_tokens or len(reply) >= request.max_tokens
                if not (is_over or request.stop(reply)):
                    tokens[row] = token
                elif request.wants_logits:
                    last[numbers[row]] = scores.numpy().copy()
            present = torch.cat([present, tokens >= 0], 1)
        return list(map(Generated, written, last))

    def _step(self, tokens: Tensor, present: Tensor, cache: Cache, shared: Cache) -> Tensor:
        """Reads the tokens, which are the last columns of `present`. Returns the next logits."""
        (calls, width), end, size = tokens.shape, present.shape[1], self._size
        new, heads = present[:, -width:], self._config.num_key_value_heads or 0
        read, stands_for = _distinct(tokens, is_start=width == end)
        at = tuple(new.nonzero()[read].T)
        places = (present.cumsum(1) - 1)[:, -width:][at] + (shared[0].shape[3] if shared else 0)
        angles = (places[:, None] * self._speeds).repeat(1, 2)[:, None]
        cos, sin = angles.cos(), angles.sin()
        behind = torch.arange(end - width, end)[:, None] - torch.arange(end)
        visible = present[:, None, None] & (behind >= 0) | (behind == 0)
        mask = torch.where(visible, 0, -torch.inf).bfloat16()
        state = self._embeddings[tokens[at]].float()
        for n, layer in enumerate(self._layers):
            qkv = layer["qkv"](self._norm(state, layer["norms"][0])).view(len(state), -1, size)
            if (self._config.no_rope_layers or [])[
                n
            ]:  # a 1 marks a layer that has rotary positions
                turned = qkv[:, :-heads]
                first, second = turned.chunk(2, -1)
                turned.copy_(turned * cos + torch.cat([-second, first], -1) * sin)
            laid = torch.zeros(calls, width, *qkv.shape[1:], dtype=torch.bfloat16)
            laid[new] = qkv.bfloat16()[stands_for]
            queries, keys, values = laid.transpose(1, 2).tensor_split([-2 * heads, -heads], 1)
            cache[n][:, :, :, end - width : end] = torch.stack([keys, values])
            own, weight = _attend(queries, cache[n][0, :, :, :end], cache[n][1, :, :, :end], mask)
            seen = own.transpose(1, 2)[at].float()
            if shared:
                asking = qkv[None, :, : -2 * heads].transpose(1, 2).bfloat16()
                common, its_weight = (it[0].transpose(0, 1) for it in _attend(asking, *shared[n]))
                share = torch.sigmoid(its_weight - weight.transpose(1, 2)[at])
                seen = seen.lerp_(common.float(), share[..., None])
            state += layer["out"](seen.flatten(1))
            for rows in state.split(_ROWS):
                gate, up = layer["up"](self._norm(rows, layer["norms"][1])).chunk(2, 1)
                rows += layer["down"](torch.nn.functional.silu(gate).mul_(up))
        ends = new.flatten().cumsum(0).view(calls, width)[:, -1][new[:, -1]] - 1
        return self._head(self._norm(state[stands_for[ends]], self._last_norm))

    def _norm(self, rows: Tensor, weight: Tensor) -> Tensor:
        return torch.nn.functional.rms_norm(rows, weight.shape, weight, self._config.rms_norm_eps)
