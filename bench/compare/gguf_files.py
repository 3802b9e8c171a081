"""The peers' copies of a model. They serve for timing only, so they have no tokenizer."""

import ctypes
import json
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401 (lets NumPy read bf16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

K_QUANT_COLUMNS = 256


class GgufFiles:
    def __init__(self, model: str, cache: Path) -> None:
        self.source = Path(snapshot_download(model, allow_patterns=["config.json", "model*.safetensors"]))
        self.config = json.loads((self.source / "config.json").read_text(encoding="utf-8"))
        self.folder = cache / model.replace("/", "--")
        self.folder.mkdir(parents=True, exist_ok=True)

    def weight_types(self) -> list[str]:
        """Those that could be a peer's fastest. At other widths, K-quants fall back to larger types."""
        fits = self.config["hidden_size"] % K_QUANT_COLUMNS == 0
        return ["Q4_0", "IQ4_NL", "Q8_0", *(["Q4_K_S", "IQ4_XS"] if fits else [])]

    def path(self, weight_type: str) -> Path:
        path = self.folder / f"{weight_type}.gguf"
        if not path.exists():
            partial = path.with_suffix(".partial")
            if weight_type == "F16":
                self._convert(partial)
            else:
                self._quantize(weight_type, partial)
            partial.rename(path)
        return path

    def _convert(self, out: Path) -> None:
        writer = gguf.GGUFWriter(out, "llama")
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
            writer.add_uint32(f"llama.{theirs}", self.config[ours])
        writer.add_float32("llama.attention.layer_norm_rms_epsilon", self.config["rms_norm_eps"])
        writer.add_string("tokenizer.ggml.model", "no_vocab")
        names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, self.config["num_hidden_layers"])
        for shard in self.source.glob("model*.safetensors"):
            with safe_open(shard, "numpy") as tensors:
                for name in tensors.offset_keys():
                    values = tensors.get_tensor(name)
                    stored = values.astype(np.float32 if values.ndim == 1 else np.float16)
                    writer.add_tensor(names.get_name(name.removesuffix(".weight")) + ".weight", stored)
        for write in (
            writer.write_header_to_file,
            writer.write_kv_data_to_file,
            writer.write_tensors_to_file,
        ):
            write()
        writer.close()

    def _quantize(self, weight_type: str, out: Path) -> None:
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = gguf.LlamaFileType[f"MOSTLY_{weight_type}"]
        if llama_cpp.llama_model_quantize(bytes(self.path("F16")), bytes(out), ctypes.byref(options)) != 0:
            raise RuntimeError(f"llama.cpp could not write {out}")
