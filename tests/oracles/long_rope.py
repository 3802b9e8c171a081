"""Writes tests/data/long_rope: transformers' logits on the small Phi, for a text that takes LongRoPE's long factors."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

DATA = Path(__file__).parents[1] / "data"
TOKENS = 700  # the original context is 320
POSITIONS = [100, 320, 699]


def main() -> None:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    tokens = torch.randint(700, (TOKENS,))
    model = AutoModelForCausalLM.from_pretrained(DATA / "models/phi3", dtype=torch.float32)
    golden = {
        "tokens": tokens.float(),
        "positions": torch.tensor(POSITIONS).float(),
        "logits": model(tokens[None]).logits[0, POSITIONS].contiguous(),
    }
    (DATA / "long_rope").mkdir(exist_ok=True)
    save_file(golden, DATA / "long_rope/model.safetensors")


if __name__ == "__main__":
    main()
