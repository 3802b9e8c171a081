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
    "lfm3": ("lfm3", "qwen2"),
    "phi3": ("phi3", "qwen2"),
    "ministral3": ("mistral3", "qwen2"),
    "qwen3_5": ("qwen35", "qwen2"),
    "granite": ("granite", "qwen2"),
    "granite_h": ("granitehybrid", "qwen2"),
    "gemma4": ("gemma4", None),
    "lfm2_moe": ("lfm2moe", "qwen2"),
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
    permuted = ("llama", "smollm3", "ministral3", "granitemoehybrid")
    if config["model_type"] not in permuted or not ("q_proj" in name or "k_proj" in name):
        return values
    half = head_size(config) // 2
    return values.reshape(-1, 2, half, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def name_map(architecture, config):
    # The gguf package has LFM3's names only under other architectures.
    known = ("lfm2", "afmoe") if architecture == "lfm3" else (architecture,)
    members = [key for each in known for key, name in gguf.MODEL_ARCH_NAMES.items() if name == each]
    maps = [gguf.get_tensor_name_map(member, config["num_hidden_layers"]) for member in members]
    aliases = {
        "post_operator_norm": "post_self_attn_layernorm",
        "post_ffn_norm": "post_feedforward_layernorm",
        "dt_bias": "dt_proj.bias",
        "layer_scalar": "layer_scalar.weight",
        "expert_bias": "expert_bias.bias",
        "experts.w1": "experts.gate_proj",
        "experts.w2": "experts.down_proj",
        "experts.w3": "experts.up_proj",
        "shared_mlp.output_linear": "mlp.down_proj",
    }

    def renamed(name):
        for old, new in aliases.items():
            name = name.replace(old, new)
        return next(filter(None, (names.get_name(name, try_suffixes=(".weight", ".bias")) for names in maps)))

    return renamed


def tiled(name, values, config):
    """llama.cpp orders a delta net's value heads by their place in their key's group, and then by that key."""
    if "linear_attn" not in name or name.endswith("norm.weight"):
        return values
    if "out_proj" in name:
        return tiled("linear_attn.in_proj_z", values.T, config).T
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    first = 2 * keys * config["linear_key_head_dim"] if "qkv" in name or "conv1d" in name else 0
    moved = values[first:].reshape(keys, heads // keys, -1).swapaxes(0, 1).reshape(values[first:].shape)
    return np.concatenate([values[:first], moved])


def converted(architecture, name, original, config):
    """The tensors that llama.cpp's converter makes of one."""
    values = tiled(name, interleaved(name, original, config), config)
    if architecture in ("gemma3", "qwen35") and name.endswith("norm.weight") and "linear_attn" not in name:
        values = values + 1
    if name.endswith("A_log"):
        values = -np.exp(values)
    if name.endswith(("mamba.A_log", "mamba.D", "mamba.norm.weight")):
        values = values[None] if "norm" in name else values[:, None]
    if "shared_mlp.input_linear" not in name:
        return {name: values}
    halves = zip(("mlp.gate_proj", "mlp.up_proj"), np.split(values, 2), strict=True)
    return {name.replace("shared_mlp.input_linear", half): rows for half, rows in halves}


def with_stacked_experts(tensors, config):
    stacked = {name: values for name, values in tensors.items() if ".experts." not in name}
    for name in (name for name in tensors if ".experts.0." in name):
        parts = [tensors[name.replace(".experts.0.", f".experts.{i}.")] for i in range(config["num_experts"])]
        stacked[name.replace(".experts.0.", ".experts.")] = np.stack(parts)
    return stacked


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
    writer.add_feed_forward_length(
        next((len(v) for k, v in tensors.items() if "feed_forward.w3" in k), config["intermediate_size"])
    )
    writer.add_head_count(config["num_attention_heads"])
    by_layer = [heads if kind in ("full_attention", "sliding_attention") else 0 for kind in types]
    writer.add_head_count_kv(by_layer if 0 in by_layer and writer.arch != "qwen35" else heads)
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
        listed = [kind == "sliding_attention" for kind in types]
        writer.add_sliding_window_pattern(
            types.index("full_attention") + 1 if writer.arch == "gemma3" else listed
        )
        writer.add_rope_freq_base_swa(config["rope_parameters"]["sliding_attention"]["rope_theta"])
    add_rope_scaling(writer, config, rope)
    if writer.arch == "lfm2moe":
        writer.add_expert_count(config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
        writer.add_leading_dense_block_count(config["num_dense_layers"])
        writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    if writer.arch.startswith("granite"):
        add_granite(writer, config)
    if writer.arch == "qwen35":
        writer.add_full_attention_interval(types.index("full_attention") + 1)
        heads, size = config["linear_num_value_heads"], config["linear_value_head_dim"]
        sizes = config["linear_key_head_dim"], config["linear_num_key_heads"], heads, heads * size
        add_recurrence(writer, config["linear_conv_kernel_dim"], *sizes)


def add_rope_scaling(writer, config, rope):
    kind = rope["rope_type"]
    rotated = int(rope.get("partial_rotary_factor", 1) * head_size(config))
    if kind == "proportional":
        pairs = np.arange(head_size(config) // 2)
        writer.add_tensor("rope_freqs.weight", np.where(pairs < rotated // 2, 1, 1e30).astype(np.float32))
    elif rotated < head_size(config):
        writer.add_rope_dimension_count(rotated)
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind in ("yarn", "longrope"):
        original = rope["original_max_position_embeddings"]
        writer.add_rope_scaling_orig_ctx_len(original)
    if kind == "yarn":
        writer.add_rope_scaling_yarn_beta_fast(rope["beta_fast"])
        writer.add_rope_scaling_yarn_log_mul(rope["mscale_all_dim"])
        writer.add_attn_temperature_scale(rope["llama_4_scaling_beta"])
    if kind == "longrope":
        growth = config["max_position_embeddings"] / original
        writer.add_rope_scaling_attn_factors(float(np.sqrt(1 + np.log(growth) / np.log(original))))
        writer.add_sliding_window(0)
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))


def add_recurrence(writer, taps, state, groups, heads, inner):
    writer.add_ssm_conv_kernel(taps)
    writer.add_ssm_state_size(state)
    writer.add_ssm_group_count(groups)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_inner_size(inner)


def add_gemma4(writer, config, tensors):
    """Returns the config as its full-attention layers have it, which GGUF's usual keys describe."""
    layers, shared = config["num_hidden_layers"], config["num_kv_shared_layers"]
    writer.add_shared_kv_layers(shared)
    writer.add_embedding_length_per_layer_input(config["hidden_size_per_layer_input"])
    writer.add_key_length_swa(config["head_dim"])
    writer.add_value_length_swa(config["head_dim"])
    writer.add_final_logit_softcapping(config["final_logit_softcapping"])
    writer.add_pad_token_id(config["pad_token_id"])
    for name in ("k_proj", "v_proj", "k_norm"):  # published files have these for the shared layers too
        tensors[f"model.layers.{layers - 1}.self_attn.{name}.weight"] = tensors[
            f"model.layers.1.self_attn.{name}.weight"
        ]
    widths = [len(tensors[f"model.layers.{layer}.mlp.up_proj.weight"]) for layer in range(layers)]
    return config | config["per_layer_config"]["1"] | {"intermediate_size": widths}


def add_granite(writer, config):
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    writer.add_rope_scaling_finetuned(config["position_embedding_type"] == "rope")
    sizes = (
        config["mamba_d_state"],
        1,
        config["mamba_n_heads"],
        config["mamba_expand"] * config["hidden_size"],
    )
    add_recurrence(writer, config["mamba_d_conv"], *sizes)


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
    writer.add_tokenizer_model("gpt2" if rules else "gemma4" if writer.arch == "gemma4" else "llama")
    if rules:
        writer.add_tokenizer_pre(rules)
    if rules or writer.arch == "gemma4":
        writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    if not rules:
        writer.add_token_scores([-float(index) for index in range(len(tokens))])
        writer.add_add_space_prefix(False)
    special = json.loads((folder / "tokenizer_config.json").read_text())
    writer.add_eos_token_id(tokens.index(special["eos_token"]))
    if rules in (None, "llama-bpe"):
        writer.add_bos_token_id(tokens.index(special.get("bos_token", "<s>")))
    writer.add_chat_template((folder / "chat_template.jinja").read_text())


def write_model(folder, architecture, rules, path, **splitting):
    config = json.loads((folder / "config.json").read_text())
    tensors = with_stacked_experts(read_tensors(folder), config)
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    add_settings(writer, add_gemma4(writer, config, tensors) if architecture == "gemma4" else config, tensors)
    add_vocabulary(writer, folder, config, rules)
    renamed = name_map(architecture, config)
    for source, original in tensors.items():
        for name, values in converted(architecture, source, original, config).items():
            is_matrix = values.ndim == 2 and min(values.shape) > 1
            kind = Type.F32 if not is_matrix else Type.F16 if config["dtype"] == "float16" else Type.BF16
            stored = gguf.quantize(
                np.ascontiguousarray(values.squeeze(1) if "conv" in name and values.ndim == 3 else values),
                kind,
            )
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
