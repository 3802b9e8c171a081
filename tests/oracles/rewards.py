"""Writes tests/data/rewards.json: a random head for some of the small models, and transformers' scores with it."""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

DATA = Path(__file__).parents[1] / "data"
REQUEST = "Name a small bird, and say where it lives in the winter."
REPLIES = ["A wren.", "The goldcrest, which stays in the woods of northern Europe all through the year.", ""]


def scores_of(name):
    folder = DATA / "models" / name
    model = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1, dtype=torch.float32)
    model.score.weight.copy_((torch.randn_like(model.score.weight) * 16).round() / 64)
    template = AutoTokenizer.from_pretrained(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    scores = []
    for reply in REPLIES:
        chat = [{"role": "user", "content": REQUEST}, {"role": "assistant", "content": reply}]
        ids = tokenizer.encode(
            template.apply_chat_template(chat, tokenize=False), add_special_tokens=False
        ).ids
        scores.append(model(torch.tensor([ids])).logits.item())
    return {"class": type(model).__name__, "head": model.score.weight[0].tolist(), "scores": scores}


def main():
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    models = {name: scores_of(name) for name in ("tiny", "ragged", "qwen3", "gemma3")}
    (DATA / "rewards.json").write_text(
        json.dumps({"request": REQUEST, "replies": REPLIES, "models": models}) + "\n"
    )


if __name__ == "__main__":
    main()
