"""Writes tests/data/adapters: PEFT adapters with random numbers, and the logits that PEFT gives under each.

Some are exported by the kinglet command that is given, so a run also checks that PEFT loads those.
"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file, save_file
from transformers import LlamaForCausalLM

DATA = Path(__file__).resolve().parents[1] / "data"
OUT = DATA / "adapters"
TOKENS = 24
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
ONE = {"r": 2, "target_modules": ["v_proj"]}

# A name starts with that of its model.
LORA = {
    "tiny-attention": {"r": 4, "target_modules": ATTENTION},
    "tiny-mlp": {"r": 3, "lora_alpha": 4.5, "target_modules": ["v_proj", "up_proj", "down_proj"]},
    "tiny-defaults": {},
    "tiny-rslora": {"r": 5, "lora_alpha": 3, "use_rslora": True, "target_modules": ["k_proj"]},
    "tiny-regex": {"r": 2, "target_modules": r".*\.1\.(self_attn\.[qo]|mlp\.gate)_proj|v_proj"},
    "tiny-endings": {"r": 2, "target_modules": ["0.mlp.up_proj", "proj", "model.layers.1.self_attn.k_proj"]},
    "tiny-excluded": {
        "r": 1,
        "target_modules": ATTENTION,
        "exclude_modules": ["k_proj", "1.self_attn.q_proj"],
    },
    "tiny-excluded-regex": {"r": 1, "target_modules": ATTENTION, "exclude_modules": r".*0.*[qk]_proj|v_proj"},
    "tiny-layer": {**ONE, "layers_to_transform": 0},
    "tiny-layers": {
        "r": 2,
        "target_modules": ["v_proj", "model.layers.0.mlp.up_proj"],  # a whole name escapes the choice
        "layers_to_transform": [1],
        "layers_pattern": ["blocks", "layers"],
    },
    "tiny-head": {"r": 2, "target_modules": ["lm_head"]},
    "tiny-no-task": {**ONE, "task_type": None},
    "tiny-inert": {
        **ONE,
        "lora_dropout": 0.5,
        "fan_in_fan_out": True,
        "bias": "all",  # this model has none
        "ensure_weight_tying": True,
        "revision": "other",
        "megatron_core": "other",
        "qalora_group_size": 4,
        "corda_config": {"corda_method": "kpm"},
        "astra_config": {},
        "lora_ga_config": {},
        "loftq_config": {"loftq_bits": 4},
    },
    **{
        f"tiny-start-{str(start).lower()}": {**ONE, "init_lora_weights": start}
        for start in [False, "gaussian", "orthogonal", "mica", "nora"]
    },
    "tiny-start-eva": {**ONE, "init_lora_weights": "eva", "eva_config": {"rho": 1.0}},
    "ragged-all": {"r": 3, "lora_alpha": 5, "target_modules": "all-linear"},
    "ragged-head": {"r": 2, "target_modules": ["lm_head", "o_proj"], "ensure_weight_tying": True},
    # Several patterns match some modules, and one matches only in the middle of a word.
    "ragged-patterns": {
        "r": 2,
        "lora_alpha": 3,
        "use_rslora": True,
        "target_modules": ["q_proj", "v_proj", "down_proj"],
        "exclude_modules": ["1.mlp.down_proj"],
        "rank_pattern": {"0.self_attn.q_proj": 5, "^model.layers.1.*v_proj": 1, "own_proj": 7, "q_proj": 3},
        "alpha_pattern": {"1.self_attn.[qv]_proj": 6, "down_proj|q_proj": -2.5},
    },
}
PROMPTS = {
    "tiny-prompt": {"num_virtual_tokens": 5},
    "tiny-prompt-text": {
        "num_virtual_tokens": 3,
        "prompt_tuning_init": "TEXT",
        "prompt_tuning_init_text": "Be brief.",
        "tokenizer_name_or_path": "tiny",
        "tokenizer_kwargs": {"use_fast": True},
    },
    "ragged-prompt": {"num_virtual_tokens": 7, "prompt_tuning_init": "SAMPLE_VOCAB"},
}
EXPORTED = ["tiny-attention", "tiny-head", "tiny-prompt", "ragged-patterns"]

# Each is set alone in tiny-attention's config.
REFUSED = [
    {"use_dora": True},
    {"lora_bias": True},
    {"use_qalora": True},
    {"modules_to_save": ["norm"]},
    {"trainable_token_indices": [0]},
    {"layer_replication": [[0, 2], [1, 2]]},
    {"target_parameters": ["mlp.up_proj.weight"]},
    {"alora_invocation_tokens": [0]},
    {"megatron_config": {"tensor_model_parallel_size": 2}},
    {"arrow_config": {"top_k": 2}},
    {"use_bdlora": {"nblocks": 2}},
    {"kasa_config": {"beta": 0.1}},
    {"velora_config": {"num_groups": 4}},
    {"monteclora_config": {"num_samples": 4}},
    {"task_type": "SEQ_CLS"},
    {"peft_type": "IA3"},
    {"peft_type": "PREFIX_TUNING"},
    {"target_modules": ["embed_tokens"]},
    *(
        {"init_lora_weights": start}
        for start in ["pissa", "pissa_niter_4", "olora", "corda", "astra", "loftq", "lora_ga"]
    ),
]
# PEFT fills these in by itself, or does not save them.
AUTOMATIC = {"auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "runtime_config"}
AUTOMATIC |= {"token_dim", "num_transformer_submodules", "num_attention_heads", "num_layers"}


def require_every_field_covered():
    covered = AUTOMATIC.union(*LORA.values(), *PROMPTS.values(), *REFUSED)
    fields = {field.name for kind in (LoraConfig, PromptTuningConfig) for field in dataclasses.fields(kind)}
    assert fields <= covered, f"PEFT has new fields: {fields - covered}"


def base_of(name, dtype=torch.float32):
    return LlamaForCausalLM.from_pretrained(name.split("-")[0], dtype=dtype)


def write_adapter(name, kind, fields):
    # PEFT saves a copy of an adapted head. One is kept, in the model's own 16 bits.
    keeps_head = name == "ragged-head"
    base = base_of(name, torch.float16 if keeps_head else torch.float32)
    model = get_peft_model(base, kind(**{"task_type": "CAUSAL_LM", **fields}))
    for key, weight in model.named_parameters():
        if "lora_" in key or "prompt_encoder" in key:
            weight.normal_(0, 0.15)
    model.save_pretrained(OUT / name, save_embedding_layers=keeps_head)
    (OUT / name / "README.md").unlink()


def export(program, name):
    with tempfile.TemporaryDirectory() as folder:
        rounded = Path(folder) / "adapter"
        for source, output in [(OUT / name, rounded), (rounded, OUT / f"{name}-exported")]:
            command = [program, "convert-adapter", name.split("-")[0], "--adapter", source, "-o", output]
            subprocess.run(command, check=True, env={**os.environ, "KINGLET_CACHE": folder})


def load(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|Unexpected keyword)")
        return PeftModel.from_pretrained(base_of(name), OUT / name).eval()


def logits_of(model, **inputs):
    """After the first token, and after the last."""
    return model(**inputs).logits[0, [-TOKENS, -1]].contiguous()


def stacked_logits(tokens):
    model = load("tiny-attention")
    model.load_adapter(OUT / "tiny-mlp", "mlp")
    model.base_model.set_adapter(["default", "mlp"])
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            layer.set_scale("default", 0.5)
            layer.set_scale("mlp", -1.5)
    prompts = [
        load_file(OUT / name / "adapter_model.safetensors")["prompt_embeddings"]
        for name in ["tiny-prompt", "tiny-prompt-text"]
    ]
    inputs = torch.cat([*prompts, model.get_input_embeddings()(tokens)])
    return {
        "stacked": logits_of(model, input_ids=tokens[None]),
        "stacked-with-prompts": logits_of(model, inputs_embeds=inputs[None]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the kinglet command")
    program = parser.parse_args().program.resolve()
    require_every_field_covered()
    os.chdir(DATA / "models")  # so that configs name their model by a relative path
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    shutil.rmtree(OUT, ignore_errors=True)
    tokens = torch.randint(700, (TOKENS,))
    for kind, cases in [(LoraConfig, LORA), (PromptTuningConfig, PROMPTS)]:
        for name, fields in cases.items():
            write_adapter(name, kind, fields)
    for name in EXPORTED:
        export(program, name)
    golden = {
        folder.name: logits_of(load(folder.name), input_ids=tokens[None]) for folder in sorted(OUT.iterdir())
    }
    (OUT / "logits").mkdir()
    save_file(
        {"tokens": tokens.float(), **golden, **stacked_logits(tokens)}, OUT / "logits/model.safetensors"
    )
    (OUT / "refused.jsonl").write_text("".join(json.dumps(fields) + "\n" for fields in REFUSED))


if __name__ == "__main__":
    main()
