"""Writes tests/data/tower_adapters: PEFT adapters of checkpoints with a vision tower, and PEFT's logits under each.

Qwen3.5's is written as a GGUF adapter too.
"""

import json
import os
import shutil
from pathlib import Path

import gguf
import numpy as np
import torch
from adapters import logits_of
from gguf_files import finish, name_map, tiled
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

DATA = Path(__file__).resolve().parents[1] / "data"
OUT = DATA / "tower_adapters"
ALPHA = 3

LORA = {
    # These names are in the tower too.
    "gemma3_vision": {"target_modules": ["q_proj", "v_proj"]},
    "ministral3_vision": {
        "target_modules": r".*language_model.*\.(k|up)_proj|lm_head",
        "rank_pattern": {"model.language_model.layers.1.mlp.up_proj": 3},
    },
    "qwen3_5_vision": {"target_modules": "all-linear"},
}


def write_gguf(name: str) -> None:
    config = json.loads((DATA / "models" / name / "config.json").read_text())["text_config"]
    writer = gguf.GGUFWriter(OUT / f"{name}.gguf", "qwen35")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, ALPHA)
    for key, tensor in load_file(OUT / name / "adapter_model.safetensors").items():
        if ".language_model." not in key:
            continue
        module, letter = key.split(".language_model.")[1].removesuffix(".weight").split(".lora_")
        weight = f"model.{module}.weight"
        # The output projection's heads are its columns, and so A's.
        has_heads = letter == ("A" if "out_proj" in module else "B")
        values = tiled(weight, tensor.numpy(), config) if has_heads else tensor.numpy()
        writer.add_tensor(
            f"{name_map('qwen35', config)(weight)}.lora_{letter.lower()}", np.ascontiguousarray(values)
        )
    finish(writer)


def main() -> None:
    os.chdir(DATA / "models")  # so that configs name their model by a relative path
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    shutil.rmtree(OUT, ignore_errors=True)
    tokens = load_file(DATA / "adapters/logits/model.safetensors")["tokens"].long()
    golden = {}
    for name, fields in LORA.items():
        base = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
        model = get_peft_model(
            base, LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=ALPHA, **fields)
        ).eval()
        for key, weight in model.named_parameters():
            if "lora_" in key:
                weight.normal_(0, 0.15)
        model.save_pretrained(OUT / name, save_embedding_layers=False)
        (OUT / name / "README.md").unlink()
        golden[name] = logits_of(model, input_ids=tokens[None])
    write_gguf("qwen3_5_vision")
    (OUT / "logits").mkdir()
    save_file(golden, OUT / "logits/model.safetensors")


if __name__ == "__main__":
    main()
