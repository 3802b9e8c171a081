"""Writes tests/data/gradients: PyTorch's loss and gradients for PEFT adapters on the small models."""

from pathlib import Path

import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

DATA = Path(__file__).parents[1] / "data"
LENGTHS = [101, 7]  # the first is past two blocks of queries
UNSCORED = 5  # the first sequence's prompt
CONFIGS = {
    "lora": {"r": 3, "lora_alpha": 16, "target_modules": "all-linear"},
    "prompt": {"num_virtual_tokens": 3},
}


def flat(parameters, part):
    """In Kinglet's order, which has B transposed."""
    return torch.cat([(part(p).T if "lora_B" in name else part(p)).flatten() for name, p in parameters])


def forward_order(path):
    """Some families declare their modules in another order than they run them."""
    if path[3] != "layers":
        return ("",)  # Gemma 4's projection of the embedding
    layer, block, module = path[4:7]
    return (
        layer,
        "per_layer" in block,
        "mlp" in block or block == "feed_forward",
        module in ("o_proj", "out_proj"),
    )


def pad_per_layer_inputs(model, inputs):
    """transformers cannot look up virtual tokens in Gemma 4's table. They get the padding token's row."""
    padding = torch.full((1, CONFIGS["prompt"]["num_virtual_tokens"]), model.config.pad_token_id)
    rows = type(model).get_per_layer_inputs(model, torch.cat([padding, inputs], 1))
    model.get_per_layer_inputs = lambda *_: rows


def differentiate(name, kind, sequences):
    config = (LoraConfig if kind == "lora" else PromptTuningConfig)(task_type="CAUSAL_LM", **CONFIGS[kind])
    if name == "lfm2_moe" and kind == "lora":  # the router and the experts stay frozen
        config.target_modules = r".*\.(\w+_proj|w\d)"
    base = AutoModelForCausalLM.from_pretrained(
        DATA / "models" / name, dtype=torch.float32, experts_implementation="eager"
    )
    model = get_peft_model(base, config)
    parameters = [(label, p) for label, p in model.named_parameters() if p.requires_grad]
    if kind == "lora":
        parameters.sort(key=lambda entry: forward_order(entry[0].split(".")))
    # Granite multiplies a soft prompt as it does an embedding.
    scale = getattr(base.config, "embedding_multiplier", 1) if kind == "prompt" else 1
    for _, parameter in parameters:
        parameter.data.normal_(0, 0.05)
    losses = []
    for index, sequence in enumerate(sequences):
        inputs = sequence[None, :-1]
        if name == "gemma4" and kind == "prompt":
            pad_per_layer_inputs(base.model, inputs)
        logits = model(input_ids=inputs, attention_mask=torch.ones_like(inputs)).logits[0, -inputs.shape[1] :]
        each = torch.nn.functional.cross_entropy(logits, sequence[1:], reduction="none")
        losses.append(each[UNSCORED if index == 0 else 0 :])
    loss = torch.cat(losses).mean()
    loss.backward()
    return {
        f"{name}.{kind}.loss": loss.detach()[None],
        f"{name}.{kind}.weights": flat(parameters, lambda p: p.detach() * scale),
        f"{name}.{kind}.gradients": flat(parameters, lambda p: p.grad / scale),
    }


def main():
    torch.manual_seed(1)
    sequences = [torch.randint(700, (length + 1,)) for length in LENGTHS]
    golden = {f"sequence.{index}": sequence.float() for index, sequence in enumerate(sequences)}
    golden["unscored"] = torch.tensor([UNSCORED]).float()
    for name in (
        "tiny",
        "ragged",
        "gemma3",
        "lfm2",
        "granite",
        "phi3",
        "ministral3",
        "lfm3",
        "qwen3_5",
        "granite_h",
        "gemma4",
        "lfm2_moe",
    ):
        for kind in CONFIGS:
            golden |= differentiate(name, kind, sequences)
    (DATA / "gradients").mkdir(exist_ok=True)
    save_file(golden, DATA / "gradients/model.safetensors")


if __name__ == "__main__":
    main()
