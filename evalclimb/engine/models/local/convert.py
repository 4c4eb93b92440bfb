"""Turns a Llama-family or SmolLM3 checkpoint into a CTranslate2 model, and keeps that copy."""

import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that checkpoints are saved in)
import numpy as np
from ctranslate2 import specs
from ctranslate2.specs.model_spec import OPTIONAL
from huggingface_hub import constants
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from evalclimb.engine.models.local.chat import ChatTemplate
from evalclimb.engine.models.local.checkpoint import ModelConfig, download
from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.base.progress import track

Weights = NDArray[np.float32]
_SCALINGS = {"linear": specs.RotaryScalingType.Linear, "llama3": specs.RotaryScalingType.Llama3}
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_FORMAT = 1  # of a converted copy
log = logging.getLogger("evalclimb")


def converted(name: str, root: Path) -> Path:
    """A hub model stays as it was first downloaded, so scores do not move when the hub does."""
    folder = root / Path(name).expanduser()
    if folder.is_dir():
        files = sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in folder.glob("*.*"))
        key = f"{folder.resolve().name}-{fingerprint(str(folder.resolve()), files)}"
    elif name.startswith((".", "/", "~")) or name.count("/") != 1:
        raise InputError(
            f"local:{name}: there is no folder {folder}, and a hub id has the form owner/model."
        )
    else:
        key = name.replace("/", "--")
    target = Path(constants.HF_ASSETS_CACHE) / "evalclimb" / f"int8-{_FORMAT}" / key
    if not target.exists():
        source = folder if folder.is_dir() else download(name)
        _check(source, name)
        log.info("Converting %s, once, into %s", name, target)
        try:
            _store(source, target)
        except OSError as error:
            raise ServiceError(
                f"Cannot write the converted model to {target}: {error.strerror}. "
                "Free some space, or set HF_HOME to another folder."
            ) from None
    return target


def _check(source: Path, name: str) -> None:
    ModelConfig.load(source / "config.json", name)
    for file in _TOKENIZER_FILES:
        if not (source / file).exists():
            raise InputError(f"local:{name}: {file} is missing. Save the tokenizer with the model.")
    ChatTemplate(source)


def _store(source: Path, target: Path) -> None:
    """The copy appears whole or not at all, also when two processes convert at once."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch) / "model"
        draft.mkdir()
        convert(source, draft)
        shutil.copyfile(source / "config.json", draft / "checkpoint.json")
        for file in (*_TOKENIZER_FILES, "chat_template.jinja"):
            if (source / file).exists():
                shutil.copyfile(source / file, draft / file)
        if not target.exists():
            draft.rename(target)


class _Checkpoint:
    """Reads one tensor at a time, so that the unquantised model is never in memory whole."""

    def __init__(self, folder: Path, int8: bool) -> None:
        self.folder = folder
        self.int8 = int8
        self.files: dict[str, Path] = {}
        for path in folder.glob("*.safetensors"):
            try:
                with safe_open(path, "numpy") as file:
                    self.files |= dict.fromkeys(file.keys(), path)
            except SafetensorError as error:
                raise InputError(f"{path} is damaged: {error}. Download it again.") from None

    def tensor(self, name: str) -> Weights:
        if name not in self.files:
            raise InputError(f"{self.folder}: no .safetensors file holds {name}. Copy all of them.")
        with safe_open(self.files[name], "numpy") as file:
            return np.array(file.get_tensor(name), dtype=np.float32)

    def fill(self, layer: Any, *names: str) -> None:
        """Stacks the named matrices into one linear layer, with a scale for each row if int8."""
        weight = np.concatenate([self.tensor(f"{name}.weight") for name in names])
        if f"{names[0]}.bias" in self.files:
            layer.bias = np.concatenate([self.tensor(f"{name}.bias") for name in names])
        if self.int8:
            peak = np.maximum(weight.max(axis=1), -weight.min(axis=1))
            layer.weight_scale = 127 / np.maximum(peak, np.float32(1e-12))
            weight *= layer.weight_scale[:, None]
        layer.weight = np.rint(weight, out=weight).astype(np.int8) if self.int8 else weight


def convert(source: Path, target: Path, int8: bool = True) -> None:
    """Only the check against the reference implementation turns `int8` off."""
    config = ModelConfig.load(source / "config.json")
    checkpoint = _Checkpoint(source, int8)
    spec = _empty_spec(config)
    decoder = spec.decoder
    decoder.scale_embeddings = False
    checkpoint.fill(decoder.embeddings, "model.embed_tokens")
    checkpoint.fill(
        decoder.projection, "model.embed_tokens" if config.tie_word_embeddings else "lm_head"
    )
    decoder.layer_norm.gamma = checkpoint.tensor("model.norm.weight")
    with track("Converting the model", len(decoder.layer)) as advance:
        for index, layer in enumerate(decoder.layer):
            _fill_layer(layer, checkpoint, f"model.layers.{index}")
            _set_rotary(layer.self_attention, config, index)
            advance(1)

    # Tokens go by their ids, which leaves all spelling to the tokenizer.
    spec.register_vocabulary([str(token) for token in range(config.vocab_size)])
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = "0"
    spec.config.layer_norm_epsilon = config.rms_norm_eps
    spec.validate()
    spec.optimize()
    spec.save(str(target))


def _empty_spec(config: ModelConfig) -> Any:
    rope = config.rope
    return specs.TransformerDecoderModelSpec.from_config(
        config.num_hidden_layers,
        config.num_attention_heads,
        num_heads_kv=config.num_key_value_heads,
        head_dim=config.head_dim,
        activation=specs.Activation.SWISH,
        pre_norm=True,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,  # the whole head
        rotary_interleave=False,
        rotary_base=rope.rope_theta or config.rope_theta,
        rotary_scaling_type=_SCALINGS.get(rope.rope_type),
        rotary_scaling_factor=rope.factor,
        original_max_position_embeddings=rope.original_max_position_embeddings,
    )


def _fill_layer(layer: Any, checkpoint: _Checkpoint, name: str) -> None:
    attention, ffn = layer.self_attention, layer.ffn
    attention.layer_norm.gamma = checkpoint.tensor(f"{name}.input_layernorm.weight")
    checkpoint.fill(attention.linear[0], *(f"{name}.self_attn.{part}_proj" for part in "qkv"))
    checkpoint.fill(attention.linear[1], f"{name}.self_attn.o_proj")
    ffn.layer_norm.gamma = checkpoint.tensor(f"{name}.post_attention_layernorm.weight")
    checkpoint.fill(ffn.linear_0, f"{name}.mlp.gate_proj")
    checkpoint.fill(ffn.linear_0_noact, f"{name}.mlp.up_proj")
    checkpoint.fill(ffn.linear_1, f"{name}.mlp.down_proj")


def _set_rotary(attention: Any, config: ModelConfig, index: int) -> None:
    if config.rope.rope_type == "llama3":
        attention.rotary_low_freq_factor = np.float32(config.rope.low_freq_factor)
        attention.rotary_high_freq_factor = np.float32(config.rope.high_freq_factor)
    # Despite its name, this list holds a 1 for each layer that has rotary positions.
    if config.no_rope_layers and not config.no_rope_layers[index]:
        attention.rotary_dim = OPTIONAL
