"""The peers' copies of a SmolLM2 or dense Granite 4.0 model, and the prompts that all runtimes get."""

import ctypes
import json
import random
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import gguf
import jinja2.sandbox
import llama_cpp
import ml_dtypes  # noqa: F401 (lets NumPy read bf16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

K_QUANT_COLUMNS = 256
SOURCE_FILES = ["config.json", "model*.safetensors", "tokenizer*.json", "chat_template.jinja"]
AS_LLAMA = " as Llama"
GRANITE_SCALES = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


def write_gguf(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(source: Path, weight_type: str, out: Path) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = gguf.LlamaFileType[f"MOSTLY_{weight_type}"]
    if llama_cpp.llama_model_quantize(bytes(source), bytes(out), ctypes.byref(options)) != 0:
        raise RuntimeError(f"llama.cpp could not write {out}")


class GgufFiles:
    is_granite = False

    def __init__(self, model: str, cache: Path) -> None:
        self.source = Path(snapshot_download(model, allow_patterns=SOURCE_FILES))
        self.config = json.loads((self.source / "config.json").read_text(encoding="utf-8"))
        self.end: int = self.config["eos_token_id"]
        self.is_granite = self.config["model_type"] == "granitemoehybrid"
        self.folder = cache / model.replace("/", "--")
        self.folder.mkdir(parents=True, exist_ok=True)

    def random_tokens(self, count: int) -> list[int]:
        return random.choices(range(self.config["vocab_size"]), k=count)

    def chat_prompt(self, question: str) -> str:
        if (file := self.source / "chat_template.jinja").exists():
            source = file.read_text(encoding="utf-8")
        else:
            source = json.loads((self.source / "tokenizer_config.json").read_bytes())["chat_template"]
        template = jinja2.sandbox.SandboxedEnvironment().from_string(source)
        return str(
            template.render(messages=[{"role": "user", "content": question}], add_generation_prompt=True)
        )

    def chat_tokens(self, question: str) -> list[int]:
        return self.tokens(self.chat_prompt(question))

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.tokenize(text.encode(), add_bos=False, special=True))

    def text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.detokenize(tokens).decode(errors="replace"))

    @cached_property
    def _tokenizer(self) -> Any:
        return llama_cpp.Llama(str(self.path("F16")), vocab_only=True, verbose=False)

    def weight_types(self) -> list[str]:
        """Those that could be a peer's fastest. At other widths, K-quants fall back to larger types."""
        fits = self.config["hidden_size"] % K_QUANT_COLUMNS == 0
        return ["Q4_0", "IQ4_NL", "Q8_0", *(["Q4_K_S", "IQ4_XS"] if fits else [])]

    def path(self, weight_type: str) -> Path:
        path = self.folder / f"{weight_type}.gguf"
        if not path.exists():
            partial = path.with_suffix(".partial")
            plain_type = weight_type.removesuffix(AS_LLAMA)
            if plain_type == "F16":
                self._convert(partial, self.is_granite and weight_type == "F16")
            else:
                quantize_gguf(self.path(weight_type.replace(plain_type, "F16")), plain_type, partial)
            partial.rename(path)
        return path

    def portable_path(self, weight_type: str) -> Path:
        """Granite becomes an equal Llama, since OpenVINO lacks it and ik_llama.cpp computes it wrongly."""
        return self.path(weight_type + AS_LLAMA if self.is_granite else weight_type)

    def _convert(self, out: Path, as_granite: bool) -> None:
        architecture = "granite" if as_granite else "llama"
        writer = gguf.GGUFWriter(out, architecture)
        counts = {
            "vocab_size": "vocab_size",
            "context_length": "max_position_embeddings",
            "embedding_length": "hidden_size",
            "feed_forward_length": "intermediate_size",
            "block_count": "num_hidden_layers",
            "attention.head_count": "num_attention_heads",
            "attention.head_count_kv": "num_key_value_heads",
        }
        for theirs, ours in counts.items():
            writer.add_uint32(f"{architecture}.{theirs}", self.config[ours])
        for theirs, ours in GRANITE_SCALES.items() if as_granite else ():
            writer.add_float32(f"{architecture}.{theirs}", self.config[ours])
        writer.add_layer_norm_rms_eps(self.config["rms_norm_eps"])
        writer.add_rope_freq_base(self.config["rope_theta"])
        head_size = self.config["hidden_size"] // self.config["num_attention_heads"]
        writer.add_rope_dimension_count(head_size)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        self._add_tokenizer(writer, as_granite)
        names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, self.config["num_hidden_layers"])
        for name, tensor in self._llama_tensors():
            values = tensor
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # GGUF's RoPE turns neighboring channels, and not a head's two halves.
                halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
                values = halves.swapaxes(1, 2).reshape(tensor.shape)
            if self.is_granite and not as_granite:
                values = values.astype(np.float32) * self._folded_multiplier(name, head_size)
            stored = values.astype(np.float32 if values.ndim == 1 else np.float16)
            writer.add_tensor(names.get_name(name.removesuffix(".weight")) + ".weight", stored)
        write_gguf(writer)

    def _folded_multiplier(self, name: str, head_size: int) -> float:
        config = self.config
        factors = {
            "embed_tokens": config["embedding_multiplier"],
            "q_proj": config["attention_multiplier"] * head_size**0.5,
            "o_proj": config["residual_multiplier"],
            "down_proj": config["residual_multiplier"],
            "norm": 1 / (config["embedding_multiplier"] * config["logits_scaling"]),  # the LM head is tied
        }
        return float(factors.get(name.split(".")[-2], 1))

    def _llama_tensors(self) -> Iterator[tuple[str, Any]]:
        """The tensors under Llama's names, which keep the gate and up projections apart."""
        for shard in self.source.glob("model*.safetensors"):
            with safe_open(shard, "numpy") as tensors:
                for name in tensors.offset_keys():
                    values = tensors.get_tensor(name)
                    if (fused := "shared_mlp.input_linear") in name:
                        gate, up = np.split(values, 2)
                        yield name.replace(fused, "mlp.gate_proj"), gate
                        yield name.replace(fused, "mlp.up_proj"), up
                    else:
                        yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), values

    def _add_tokenizer(self, writer: Any, as_granite: bool) -> None:
        spec = json.loads((self.source / "tokenizer.json").read_text(encoding="utf-8"))
        added = {token["id"]: token["content"] for token in spec["added_tokens"]}
        tokens = {index: text for text, index in spec["model"]["vocab"].items()} | added
        ids = range(self.config["vocab_size"])
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("dbrx" if as_granite else "smollm")
        writer.add_token_list([tokens[token] for token in ids])
        writer.add_token_types(
            [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in ids]
        )
        gguf.SpecialVocab(self.source, load_merges=True).add_to_gguf(writer, quiet=True)
