"""Copies a Llama folder in bf16, and plants outliers like Gemma's and Qwen's in it.

Each is a rescaling by a power of two that another weight undoes, so the model's float output does not change.
"""

import argparse
import json
import mmap
import random
import shutil
from collections.abc import Iterable
from pathlib import Path

KINDS = ("norms", "keys", "values", "mlp")
CHANNELS = 4  # of each kind, in each layer


class Weights:
    """A safetensors file, edited in place."""

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self.bytes = mmap.mmap(file.fileno(), 0)
        size = int.from_bytes(self.bytes[:8], "little")
        self.header = json.loads(self.bytes[8 : 8 + size])
        self.data = memoryview(self.bytes)[8 + size :]

    def scale(self, module: str, power: int, row: int | None = None, column: int = 0) -> None:
        """Multiplies a row, or else a column, by 2 ** power. A vector's column is one value."""
        tensor = self.header[f"model.{module}.weight"]
        assert tensor["dtype"] == "BF16"
        values = self.data[slice(*tensor["data_offsets"])].cast("H")
        width = tensor["shape"][-1]
        indices = range(column, len(values), width) if row is None else range(row * width, (row + 1) * width)
        for index in indices:
            if values[index] & 0x7F80:  # the exponent, unless the value is zero
                values[index] += power << 7


def plant_in_layer(weights: Weights, config: dict, layer: int, kinds: Iterable[str]) -> None:
    size = config["hidden_size"] // config["num_attention_heads"]
    group = config["num_attention_heads"] // config["num_key_value_heads"]

    def scale(module: str, power: int, **where: int) -> None:
        weights.scale(f"layers.{layer}.{module}", power, **where)

    def channels(kind: str, count: int, most: int) -> list[tuple[int, int]]:
        """Random channels with their powers. All but one grow."""
        chosen = random.Random(f"{kind} {layer}").sample(range(count), CHANNELS)
        return list(zip(chosen, [most, most - 1, most - 2, -most], strict=True)) if kind in kinds else []

    def of_queries(channel: int) -> list[int]:
        return [(channel // size * group + member) * size + channel % size for member in range(group)]

    for channel, power in channels("norms", config["hidden_size"], 10):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            scale(norm, power, column=channel)
        for module in (
            "self_attn.q_proj",
            "self_attn.k_proj",
            "self_attn.v_proj",
            "mlp.gate_proj",
            "mlp.up_proj",
        ):
            scale(module, -power, column=channel)
    for channel, power in channels("keys", config["num_key_value_heads"] * size, 8):
        for member in (channel, channel - channel % size + (channel + size // 2) % size):  # RoPE mixes these
            scale("self_attn.k_proj", power, row=member)
            for row in of_queries(member):
                scale("self_attn.q_proj", -power, row=row)
    for channel, power in channels("values", config["num_key_value_heads"] * size, 7):
        scale("self_attn.v_proj", power, row=channel)
        for column in of_queries(channel):
            scale("self_attn.o_proj", -power, column=column)
    for channel, power in channels("mlp", config["intermediate_size"], 10):
        scale("mlp.up_proj", power, row=channel)
        scale("mlp.down_proj", -power, column=channel)


def plant(source: Path, folder: Path, kinds: Iterable[str] = KINDS) -> None:
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    config = json.loads((folder / "config.json").read_text())
    weights = Weights(folder / "model.safetensors")
    for layer in range(config["num_hidden_layers"]):
        plant_in_layer(weights, config, layer, kinds)
    weights.bytes.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    plant(**vars(parser.parse_args()))
