"""The workloads that every runtime is timed on."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-{}-Instruct"
MODELS = {size: MODEL.format(size) for size in ("135M", "360M", "1.7B")}
MODELS["Granite 350M"] = "ibm-granite/granite-4.0-350m"
REPLY_TOKENS = 128
SHORT_PROMPT = 512


@dataclass(frozen=True)
class Work:
    """Prefill or decoding of random tokens with no speculation, or greedy replies to `questions` with it."""

    model: str
    prompt: int = 0
    generate: int = 0
    depth: int = 0
    questions: tuple[str, ...] = ()

    def shortened(self) -> "Work":
        """The same matmuls, without the long context."""
        return replace(self, prompt=min(self.prompt, SHORT_PROMPT), depth=0)


def read_questions(path: Path, count: int) -> list[str]:
    """Evenly spaced lines of a text file, or of a .jsonl file with Spec-Bench's `turns` or a `prompt`."""
    lines = [line for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]
    if not lines:
        raise RuntimeError(f"{path} has no prompts")
    count = min(count, len(lines))
    lines = [lines[index * len(lines) // count] for index in range(count)]
    if path.suffix != ".jsonl":
        return lines
    try:
        return [row["turns"][0] if "turns" in row else row["prompt"] for row in map(json.loads, lines)]
    except (ValueError, LookupError, TypeError) as error:
        raise RuntimeError(f"each line of {path} must be a JSON object with turns or a prompt") from error


def all_works(questions: list[str]) -> dict[str, Work]:
    works = {}
    for size, model in MODELS.items():
        for tokens in (32, 512, 4096):
            works[f"Prefill of {tokens:,}, {size}"] = Work(model, prompt=tokens)
        works[f"Decoding, {size}"] = Work(model, generate=64)
        if size == "360M":
            works[f"Decoding after 4,096, {size}"] = Work(model, generate=64, depth=4096)
        works[f"Replies, {size}"] = Work(model, generate=REPLY_TOKENS, questions=tuple(questions))
    return works
