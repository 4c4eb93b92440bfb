"""Converts SmolLM2 to a GGUF file for llama-server, without torch. Needs `pip install gguf`."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that the checkpoint is saved in)
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from evalclimb.engine.models.local.checkpoint import ModelConfig, download

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def write(source: Path, target: Path) -> None:
    config = ModelConfig.load(source / "config.json")
    tensors = load_file(source / "model.safetensors")
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads or 0}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(len(tensors["model.layers.0.mlp.up_proj.weight"]))
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    add_tokenizer(writer, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, stored in tensors.items():
        weights = stored.astype(np.float32)
        if count := heads.get(name.split(".")[-2]):
            weights = interleaved(weights, count)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def interleaved(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The checkpoint rotates a head's two halves together, and llama.cpp adjacent rows."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weights.shape)


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    controls = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType["CONTROL" if t in controls else "NORMAL"] for t in tokens]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


if __name__ == "__main__":
    write(download(MODEL), Path(sys.argv[1]))
