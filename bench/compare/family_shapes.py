"""Other families' published shapes as GGUF files of random weights. bench/random_model.h has Kinglet's."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf_files import K_QUANT_COLUMNS, GgufFiles
from works import Work

Tensors = dict[str, tuple[int, ...]]  # by name; a matrix is (rows, columns)


@dataclass
class Shape:
    architecture: str
    vocabulary: int
    hidden: int
    layers: list[Tensors]
    settings: dict[str, Any]
    others: Tensors = field(default_factory=dict)


def mlp(hidden: int, inner: int) -> Tensors:
    return {"ffn_gate": (inner, hidden), "ffn_up": (inner, hidden), "ffn_down": (hidden, inner)}


def attention(hidden: int, heads: int, kv_heads: int, size: int) -> Tensors:
    queries = {
        "attn_q": (heads * size, hidden),
        "attn_output": (hidden, heads * size),
        "attn_q_norm": (size,),
    }
    keys = {"attn_k": (kv_heads * size, hidden), "attn_v": (kv_heads * size, hidden), "attn_k_norm": (size,)}
    return queries | keys if kv_heads else queries


def heads_of(heads: int, kv_heads: int | list[int], size: int) -> dict[str, Any]:
    sizes = {"head_count": heads, "head_count_kv": kv_heads, "key_length": size, "value_length": size}
    return {f"attention.{key}": value for key, value in sizes.items()}


def gemma_norms(hidden: int) -> Tensors:
    return dict.fromkeys(["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"], (hidden,))


def gemma3() -> Shape:
    layer = gemma_norms(640) | attention(640, 4, 1, 256) | mlp(640, 2048)
    settings = {"feed_forward_length": 2048, "attention.sliding_window": 512}
    return Shape("gemma3", 262144, 640, [layer] * 18, settings | heads_of(4, 1, 256))


def gemma4() -> Shape:
    sliding = [layer % 5 != 4 for layer in range(35)]
    widths = [6144] * 15 + [12288] * 20
    per_layer: Tensors = {
        "inp_gate": (256, 1536),
        "proj": (1536, 256),
        "post_norm": (1536,),
        "layer_output_scale": (1,),
    }
    layers = [
        gemma_norms(1536)
        | attention(1536, 8, int(layer < 15), 256 if sliding[layer] else 512)
        | mlp(1536, widths[layer])
        | per_layer
        for layer in range(35)
    ]
    settings = heads_of(8, 1, 512) | {
        "feed_forward_length": widths,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": sliding,
        "attention.shared_kv_layers": 20,
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "embedding_length_per_layer_input": 256,
        "final_logit_softcapping": 30.0,
    }
    others: Tensors = {
        "per_layer_token_embd": (262144, 35 * 256),
        "per_layer_model_proj": (35 * 256, 1536),
        "per_layer_proj_norm": (256,),
        "rope_freqs": (256,),
    }
    return Shape("gemma4", 262144, 1536, layers, settings, others)


def qwen35(hidden: int, inner: int) -> Shape:
    shared = mlp(hidden, inner) | {"attn_norm": (hidden,), "post_attention_norm": (hidden,)}
    gated_attention = attention(hidden, 8, 2, 256) | {"attn_q": (2 * 8 * 256, hidden)}
    delta_net: Tensors = {
        "attn_qkv": (3 * 2048, hidden),
        "attn_gate": (2048, hidden),
        "ssm_conv1d": (3 * 2048, 4),
        "ssm_dt.bias": (16,),
        "ssm_a": (16,),
        "ssm_alpha": (16, hidden),
        "ssm_beta": (16, hidden),
        "ssm_norm": (128,),
        "ssm_out": (hidden, 2048),
    }
    settings = heads_of(8, 2, 256) | {
        "feed_forward_length": inner,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.inner_size": 2048,
        "ssm.state_size": 128,
        "ssm.time_step_rank": 16,
        "ssm.group_count": 16,
    }
    return Shape(
        "qwen35", 248320, hidden, ([shared | delta_net] * 3 + [shared | gated_attention]) * 6, settings
    )


def lfm2() -> Shape:
    kv_heads = [8 if layer in (2, 5, 8, 10, 12, 14) else 0 for layer in range(16)]
    shared = mlp(1024, 4608) | {"attn_norm": (1024,), "ffn_norm": (1024,)}
    convolution: Tensors = {
        "shortconv.conv": (1024, 3),
        "shortconv.in_proj": (3072, 1024),
        "shortconv.out_proj": (1024, 1024),
    }
    layers = [shared | (attention(1024, 16, count, 64) if count else convolution) for count in kv_heads]
    settings = heads_of(16, kv_heads, 64) | {"feed_forward_length": 4608, "shortconv.l_cache": 3}
    return Shape("lfm2", 65536, 1024, layers, settings)


SHAPES: dict[str, Callable[[], Shape]] = {
    "Gemma4-E2B": gemma4,
    "Qwen3.5-0.8B": partial(qwen35, 1024, 3584),
    "Qwen3.5-2B": partial(qwen35, 2048, 6144),
    "Gemma3-270M": gemma3,
    "LFM2-350M": lfm2,
}


def family_works(cache: Path) -> dict[str, Work]:
    works = {}
    for name in SHAPES:
        model = str(cache / name / "random.kinglet")
        works[f"Prefill of 512, {name}"] = Work(model, prompt=512)
        works[f"Decoding, {name}"] = Work(model, generate=64)
    return works


def type_of(name: str, sizes: tuple[int, ...], weight_type: str) -> str:
    """As llama.cpp's quantizer chooses: more bits for the LM head, and floats for vectors and convolutions."""
    if len(sizes) == 1 or "conv1d" in name or ".conv." in name:
        return "F32"
    if name == "token_embd.weight":
        return "Q8_0" if sizes[1] % K_QUANT_COLUMNS else "Q6_K"
    return weight_type


def random_data(name: str, sizes: tuple[int, ...], kind: Any) -> Any:
    if kind.name == "F32":
        return np.full(sizes, -0.05 if name.endswith("ssm_a") else 1, np.float32)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(1).integers(256, size=(16 * sizes[1] // values, size), dtype=np.uint8)
    scales = {"Q6_K": [-1], "Q4_K": [0, 1]}.get(kind.name, [0])  # a block's fp16 fields
    blocks.view(np.float16)[:, scales] = 1e-3 if kind.name == "Q4_0" else 1e-4
    return np.tile(blocks.reshape(16, -1), (sizes[0] // 16, 1))


class ShapeFiles(GgufFiles):
    """The peers' files, beside Kinglet's `model`, which the program `writer` makes."""

    def __init__(self, model: Path, writer: Path) -> None:
        self.shape = SHAPES[model.parent.name]()
        self.config = {"vocab_size": self.shape.vocabulary}
        self.folder = model.parent
        self.folder.mkdir(parents=True, exist_ok=True)
        if (
            not model.exists()
            and subprocess.run([writer, self.folder.name, model], check=False).returncode != 0
        ):
            raise RuntimeError(f"{writer} could not write {model}")

    def weight_types(self) -> list[str]:
        return ["Q4_0", "IQ4_NL", "Q8_0", *([] if self.shape.hidden % K_QUANT_COLUMNS else ["Q4_K"])]

    def path(self, weight_type: str) -> Path:
        path = self.folder / f"{weight_type}.gguf"
        if not path.exists():
            self._write(weight_type, path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return path

    def _write(self, weight_type: str, out: Path) -> None:
        shape = self.shape
        writer = gguf.GGUFWriter(out, shape.architecture, use_temp_file=True)
        writer.add_tokenizer_model("no_vocab")
        settings = shape.settings | {
            "vocab_size": shape.vocabulary,
            "context_length": 8192,
            "embedding_length": shape.hidden,
            "block_count": len(shape.layers),
            "attention.layer_norm_rms_epsilon": 1e-6,
        }
        for key, value in settings.items():
            add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
            add(f"{shape.architecture}.{key}", value)
        final_norm = "token_embd_norm" if shape.architecture == "lfm2" else "output_norm"
        tensors = {"token_embd": (shape.vocabulary, shape.hidden), final_norm: (shape.hidden,)} | shape.others
        for index, layer in enumerate(shape.layers):
            tensors |= {f"blk.{index}.{name}": sizes for name, sizes in layer.items()}
        for stem, sizes in tensors.items():
            name = stem if stem.endswith((".bias", "ssm_a")) else f"{stem}.weight"
            kind = gguf.GGMLQuantizationType[type_of(name, sizes, weight_type)]
            writer.add_tensor(name, random_data(name, sizes, kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
