"""Writes tests/data/gguf with the gguf package: blocks of each type, some of the small models, and an adapter."""

import json
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import save_file
from safetensors.torch import load_file

DATA = Path(__file__).parents[1] / "data"
OUTPUT = DATA / "gguf"
QUANTISED = [
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
]
# The architecture, and the name of the tokenizer's rules.
MODELS = {
    "ragged": ("llama", "llama-bpe"),
    "qwen2": ("qwen2", "qwen2"),
    "qwen3": ("qwen3", "qwen2"),
    "smollm3": ("smollm3", "qwen2"),
    "gemma3": ("gemma3", None),
    "lfm2": ("lfm2", "qwen2"),
}


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_blocks():
    """Random bytes, with the floats that they stand for."""
    random = np.random.default_rng(1)
    writer = gguf.GGUFWriter(OUTPUT / "blocks.gguf", "none")
    writer.add_custom_alignment(64)
    for name in ["F16", "BF16", *QUANTISED]:
        values, size = gguf.GGML_QUANT_SIZES[Type[name]]
        floats = np.array([np.nan])
        while not np.isfinite(floats).all():
            blocks = random.integers(256, size=(2, 256 // values * size), dtype=np.uint8)
            with np.errstate(all="ignore"):
                floats = gguf.dequantize(blocks if values > 1 else blocks & 0xBF, Type[name])
        writer.add_tensor(name, blocks if values > 1 else blocks & 0xBF, raw_dtype=Type[name])
        writer.add_tensor(f"{name}.floats", floats)
    finish(writer)


def read_tensors(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: values.float().numpy() for file in files for name, values in load_file(file).items()}


def interleaved(name, values, config):
    """llama.cpp turns neighbouring channels of Llama's heads, where transformers turns their halves."""
    if config["model_type"] not in ("llama", "smollm3") or not ("q_proj" in name or "k_proj" in name):
        return values
    half = head_size(config) // 2
    return values.reshape(-1, 2, half, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def name_map(architecture, config):
    member = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(member, config["num_hidden_layers"])
    return lambda name: names.get_name(name, try_suffixes=(".weight", ".bias"))


def llama3_divisors(rope, size):
    turns = rope["original_max_position_embeddings"] / rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((turns / (2 * np.pi) - low) / (high - low), 0, 1)
    return (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)


def add_settings(writer, config, tensors):
    types = config.get("layer_types") or []
    heads = config["num_key_value_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(next(len(v) for k, v in tensors.items() if "up_proj" in k or ".w3" in k))
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv([0 if kind == "conv" else heads for kind in types] if "conv" in types else heads)
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps") or config["norm_eps"])
    rope = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(rope, head_size(config)))
    if "conv" in types:
        writer.add_shortconv_l_cache(config["conv_L_cache"])
    if "sliding_attention" in types:
        writer.add_sliding_window(config["sliding_window"])
        writer.add_sliding_window_pattern(types.index("full_attention") + 1)
        writer.add_rope_freq_base_swa(config["rope_parameters"]["sliding_attention"]["rope_theta"])
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])


def add_vocabulary(writer, folder, config, rules):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = [f"[PAD{index}]" for index in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], kinds[index] = (
            text,
            gguf.TokenType.BYTE if text.startswith("<0x") else gguf.TokenType.NORMAL,
        )
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_tokenizer_model("gpt2" if rules else "llama")
    if rules:
        writer.add_tokenizer_pre(rules)
        writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    else:
        writer.add_token_scores([-float(index) for index in range(len(tokens))])
        writer.add_add_space_prefix(False)
    special = json.loads((folder / "tokenizer_config.json").read_text())
    writer.add_eos_token_id(tokens.index(special["eos_token"]))
    if rules in (None, "llama-bpe"):
        writer.add_bos_token_id(tokens.index(special.get("bos_token", "<s>")))
    writer.add_chat_template((folder / "chat_template.jinja").read_text())


def write_model(folder, architecture, rules, path, **splitting):
    config = json.loads((folder / "config.json").read_text())
    tensors = read_tensors(folder)
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    add_settings(writer, config, tensors)
    add_vocabulary(writer, folder, config, rules)
    renamed = name_map(architecture, config)
    for name, original in tensors.items():
        values = interleaved(name, original, config)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            values = values + 1
        kind = Type.F32 if values.ndim != 2 else Type.F16 if config["dtype"] == "float16" else Type.BF16
        stored = gguf.quantize(values.squeeze(1) if values.ndim == 3 else values, kind)
        writer.add_tensor(renamed(name), stored, raw_dtype=kind)
    finish(writer)


def write_adapter():
    """Beside it, the same numbers as PEFT saves them."""
    config = json.loads((DATA / "models/ragged/config.json").read_text())
    random = np.random.default_rng(2)
    writer = gguf.GGUFWriter(OUTPUT / "adapter.gguf", "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 4)
    targets = ["q_proj", "k_proj", "down_proj"]
    peft = {}
    for name, values in read_tensors(DATA / "models/ragged").items():
        if values.ndim == 2 and name.split(".")[-2] in targets:
            shapes = [(2, values.shape[1]), (values.shape[0], 2)]
            down, up = (random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes)
            stem = f"base_model.model.{name.removesuffix('.weight')}"
            peft |= {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
            writer.add_tensor(name_map("llama", config)(name) + ".lora_a", down)
            writer.add_tensor(name_map("llama", config)(name) + ".lora_b", interleaved(name, up, config))
    finish(writer)
    save_file(peft, OUTPUT / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": targets}
    (OUTPUT / "adapter_config.json").write_text(json.dumps(settings) + "\n")


def main():
    OUTPUT.mkdir(exist_ok=True)
    write_blocks()
    for name, (architecture, rules) in MODELS.items():
        write_model(DATA / "models" / name, architecture, rules, OUTPUT / f"{name}.gguf")
    # The first of its three parts has no tensors.
    splitting = {"split_max_tensors": 16, "small_first_shard": True}
    write_model(DATA / "models/qwen2", "qwen2", "deepseek-r1-qwen", OUTPUT / "split.gguf", **splitting)
    write_adapter()


if __name__ == "__main__":
    main()
