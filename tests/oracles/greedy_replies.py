"""Writes tests/real_model/*_greedy.json: the greedy replies of transformers to a few chats, in float32."""

import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "granite": "ibm-granite/granite-4.0-350m"}
MAX_TOKENS = 48
CHATS = [
    [("user", "What is the capital of France?")],
    [("system", "Answer in verse."), ("user", "Describe a small bird in winter.")],
    [("user", "Write a Python function that reverses a string.")],
    [("user", "Pick a number."), ("assistant", "17."), ("user", "Add 25 to it, s'il vous plaît 🙂")],
]


def write_replies(name, repository):
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    template = AutoTokenizer.from_pretrained(repository)
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    rows = []
    for chat in CHATS:
        messages = [{"role": role, "content": content} for role, content in chat]
        text = template.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        prompt = tokenizer.encode(text).ids
        ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=MAX_TOKENS)[
            0, len(prompt) :
        ]
        rows.append({"messages": messages, "prompt": text, "prompt_ids": prompt, "ids": ids.tolist()})
    lines = ",\n".join(json.dumps(row) for row in rows)
    (Path(__file__).parents[1] / f"real_model/{name}_greedy.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    for entry in MODELS.items():
        write_replies(*entry)
