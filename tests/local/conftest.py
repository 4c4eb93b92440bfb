import json

import pytest

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "<|start|>assistant\n"
)


@pytest.fixture(autouse=True)
def model_cache(request, tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants", reason="needs the local extra")
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def checkpoint(tmp_path):
    """Writes a tiny SmolLM3 with random weights and one token for each byte."""

    def write(template=TEMPLATE, **settings):
        folder = tmp_path / "tiny"
        folder.mkdir(exist_ok=True)
        config = {
            "model_type": "smollm3",
            "vocab_size": 258,
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "no_rope_layers": [1, 0],
            "max_position_embeddings": 1024,
        }
        (folder / "config.json").write_text(json.dumps(config | settings))
        chat = {"chat_template": template, "eos_token": "<|end|>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(chat))
        _write_tokenizer(folder)
        _write_weights(folder)
        return folder

    return write


def _write_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: id_ for id_, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def _write_weights(folder):
    import numpy as np
    from ml_dtypes import bfloat16
    from safetensors.numpy import save_file

    layer = {
        "input_layernorm": (32,),
        "post_attention_layernorm": (32,),
        **{f"self_attn.{part}_proj": (32 if part in "qo" else 16, 32) for part in "qkvo"},
        **{f"mlp.{part}_proj": (32, 32) for part in ("gate", "up", "down")},
    }
    shapes = {f"model.layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens": (258, 32), "lm_head": (258, 32), "model.norm": (32,)}
    rng = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": rng.normal(len(shape) == 1, 0.25, shape).astype(bfloat16)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
