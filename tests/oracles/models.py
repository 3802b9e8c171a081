"""Writes tests/data/models: small models of each family with random weights, and the logits transformers gives."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

DATA = Path(__file__).parents[1] / "data"
TOKENS = 300
POSITIONS = [0, 1, 63, 64, 255, 256, 299]  # on both sides of the cache's blocks and segments

CHAT_ML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WITH_BOS = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)

MODELS = {
    # Like SmolLM2.
    "tiny": {
        "config": {
            "vocab_size": 712,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "max_position_embeddings": 640,
            "bos_token_id": 562,
            "eos_token_id": 353,
        },
        "dtype": torch.bfloat16,
        "shard": "1GB",
        "tokenizer": "smollm2",
        "special": {"eos_token": "<|im_end|>"},
        "template": CHAT_ML,
    },
    # Every option, and no size that fills a panel, a group or a vector.
    "ragged": {
        "config": {
            "vocab_size": 727,
            "hidden_size": 42,
            "intermediate_size": 71,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "head_dim": 10,
            "attention_bias": True,
            "mlp_bias": True,
            "rms_norm_eps": 1e-3,
            "max_position_embeddings": 320,
            "bos_token_id": 721,
            "eos_token_id": 722,
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 500.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        "dtype": torch.float16,
        "shard": "100KB",
        "tokenizer": "llama3",
        "special": {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"},
        "template": WITH_BOS,
    },
}

SMALL = {
    "vocab_size": 727,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
    "max_position_embeddings": 1024,
    "bos_token_id": None,
    "pad_token_id": None,
    "eos_token_id": None,
}


def family(model_type, tokenizer="qwen2", **config):
    return {
        "type": model_type,
        "config": SMALL | config,
        "dtype": torch.bfloat16,
        "shard": "1GB",
        "tokenizer": tokenizer,
        "special": {"eos_token": "<|im_end|>"},
        "template": CHAT_ML,
    }


# Each has as few layers as show its kinds.
FAMILIES = {
    "qwen2": family("qwen2"),
    "qwen3": family("qwen3", head_dim=12),
    "smollm3": family("smollm3", num_hidden_layers=4),
    "gemma3": family(
        "gemma3_text",
        "gemma",
        num_hidden_layers=3,
        head_dim=16,
        query_pre_attn_scalar=16,
        sliding_window=37,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        rope_parameters={
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 5000.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        },
    ),
    "lfm2": family(
        "lfm2",
        num_hidden_layers=3,
        layer_types=["conv", "full_attention", "conv"],
        conv_bias=True,
        block_multiple_of=20,
        block_ffn_dim_multiplier=1.5,
    ),
    "granite": family(
        "granitemoehybrid",
        layer_types=["attention", "attention"],
        position_embedding_type="rope",
        num_local_experts=0,
        shared_intermediate_size=40,
        mamba_n_heads=4,
        embedding_multiplier=3,
        attention_multiplier=0.2,
        residual_multiplier=0.6,
        logits_scaling=1.5,
    ),
    # transformers switches to the long factors only past the original context.
    "phi3": family(
        "phi3",
        hidden_size=48,
        tie_word_embeddings=False,
        original_max_position_embeddings=320,
        rope_parameters={
            "rope_type": "longrope",
            "rope_theta": 700.0,
            "partial_rotary_factor": 0.5,
            "original_max_position_embeddings": 320,
            "short_factor": [1.0, 1.5, 2.5],
            "long_factor": [2.0, 5.0, 9.0],
        },
    ),
    "ministral3": family(
        "ministral3",
        head_dim=14,
        max_position_embeddings=400,
        rope_parameters={
            "rope_type": "yarn",
            "rope_theta": 300.0,
            "factor": 8.0,
            "original_max_position_embeddings": 50,
            "beta_fast": 4.0,
            "mscale": 1.0,
            "mscale_all_dim": 0.5,
            "llama_4_scaling_beta": 0.3,
        },
    ),
    "lfm3": family(
        "lfm3",
        num_hidden_layers=3,
        head_dim=12,
        layer_types=["conv", "full_attention", "sliding_attention"],
        sliding_window=37,
    ),
    "qwen3_5": family(
        "qwen3_5_text",
        num_hidden_layers=3,
        head_dim=24,
        layer_types=["linear_attention", "full_attention", "linear_attention"],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=10,
        linear_value_head_dim=35,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 900.0,
            "partial_rotary_factor": 0.25,
            "mrope_section": [1, 1, 1],
        },
    ),
    "granite_h": family(
        "granitemoehybrid",
        num_hidden_layers=3,
        layer_types=["mamba", "attention", "mamba"],
        position_embedding_type="nope",
        num_local_experts=0,
        shared_intermediate_size=40,
        mamba_expand=3,
        mamba_n_heads=12,
        mamba_d_state=11,
        mamba_chunk_size=32,
        mamba_proj_bias=True,
        embedding_multiplier=3,
        attention_multiplier=0.2,
        residual_multiplier=0.6,
    ),
}

# Checkpoints with a vision tower: their type, the family of their text model, and the tower's sizes.
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
WITH_TOWERS = {
    "gemma3_vision": ("gemma3", "gemma3", TOWER | {"image_size": 4, "patch_size": 2}),
    "ministral3_vision": ("mistral3", "ministral3", TOWER | {"model_type": "pixtral", "patch_size": 2}),
    "qwen3_5_vision": (
        "qwen3_5",
        "qwen3_5",
        {
            "depth": 1,
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_heads": 1,
            "patch_size": 2,
            "out_hidden_size": 32,
            "num_position_embeddings": 4,
        },
    ),
}


GEMMA4 = {
    "head_dim": 12,
    "sliding_window": 37,
    "hidden_size_per_layer_input": 18,
    "vocab_size_per_layer_input": 727,
    "final_logit_softcapping": 2.0,
    "pad_token_id": 5,
}
# All models draw from one random stream, so a new one goes last, where it changes no other's weights.
LAST = {
    "gemma4": family(
        "gemma4_text",
        "gemma",
        num_hidden_layers=6,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"]
        + ["full_attention", "sliding_attention", "full_attention"],
        num_kv_shared_layers=3,
        use_double_wide_mlp=True,
        global_head_dim=22,
        **GEMMA4,
    ),
    # With the largest heads there are.
    "gemma4_vision": family(
        "gemma4_text",
        "gemma",
        num_hidden_layers=2,
        layer_types=["full_attention", "full_attention"],
        num_kv_shared_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        global_head_dim=512,
        **GEMMA4,
    )
    | {
        "tower": (
            "gemma4",
            TOWER | {"num_key_value_heads": 1, "head_dim": 8, "patch_size": 2, "position_embedding_size": 4},
        )
    },
    "lfm2_moe": family(
        "lfm2_moe",
        num_hidden_layers=3,
        layer_types=["conv", "full_attention", "conv"],
        num_dense_layers=1,
        num_experts=5,
        num_experts_per_tok=2,
        moe_intermediate_size=21,
    ),
}


def model_class(spec):
    return AutoModelForImageTextToText if "tower" in spec else AutoModelForCausalLM


def write_model(folder, spec):
    kind = spec.get("type", "llama")
    config = AutoConfig.for_model(kind, **{"num_hidden_layers": 2} | spec["config"])
    if "tower" in spec:
        wrapper, tower = spec["tower"]
        parts = {"text_config": config.to_dict(), "vision_config": tower}
        config = AutoConfig.for_model(wrapper, tie_word_embeddings=wrapper != "mistral3", **parts)
    model = model_class(spec).from_config(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            adds_one = kind in ("gemma3_text", "qwen3_5_text") and "linear_attn" not in name
            weight.uniform_(0.5, 1.5).sub_(1 if adds_one else 0)
        elif "A_log" in name:
            weight.uniform_(-6, 0)  # so that some heads remember hundreds of tokens
        else:
            weight.normal_(0, 0.15)
    for name, weight in model.state_dict().items():
        if name.endswith("layer_scalar"):
            weight.uniform_(0.6, 1.2)
        elif name.endswith("expert_bias"):
            weight.normal_(0, 0.1)
        elif kind == "gemma4_text" and "k_norm" in name:
            weight.div_(len(weight) ** 0.5)  # as in the published weights, since scores have no other scale
        elif kind == "gemma4_text" and ".post_" in name:
            weight.mul_(0.3)  # or 18 random blocks, each as large as the residual stream, amplify all noise
    model.to(spec["dtype"]).save_pretrained(folder, max_shard_size=spec["shard"])
    shutil.copy(DATA / f"tokenizer/{spec['tokenizer']}.json", folder / "tokenizer.json")
    (folder / "tokenizer_config.json").write_text(json.dumps(spec["special"], indent=2) + "\n")
    (folder / "chat_template.jinja").write_text(spec["template"])


def main():
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    shutil.rmtree(DATA / "models", ignore_errors=True)
    tokens = torch.randint(700, (TOKENS,))
    golden = {"tokens": tokens.float(), "positions": torch.tensor(POSITIONS).float()}
    towers = {
        name: FAMILIES[text] | {"tower": (kind, tower)} for name, (kind, text, tower) in WITH_TOWERS.items()
    }
    for name, spec in (MODELS | FAMILIES | towers | LAST).items():
        write_model(DATA / "models" / name, spec)
        model = model_class(spec).from_pretrained(
            DATA / "models" / name, dtype=torch.float32, experts_implementation="eager"
        )
        golden[name] = model(tokens[None]).logits[0, POSITIONS].contiguous()
    (DATA / "models/logits").mkdir()
    save_file(golden, DATA / "models/logits/model.safetensors")


if __name__ == "__main__":
    main()
