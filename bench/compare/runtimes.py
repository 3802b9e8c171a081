"""What the comparison asks of a runtime, and Kinglet's side of it."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gguf_files import GgufFiles
from works import Work

# What to try, by name, in this order. The first value of each is where the search starts.
Choices = dict[str, list[str]]
Setting = dict[str, str]
CLOSE = 0.9  # one run cannot tell apart settings within this share of each other


def parser_for(script: str, description: str | None) -> argparse.ArgumentParser:
    """With the options that bench/compare/run adds."""
    parser = argparse.ArgumentParser(prog=f"./dev compare KERNELS {script}".strip(), description=description)
    for name in ("--program", "--cache"):
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--kernels", required=True, help=argparse.SUPPRESS)
    return parser


def describe(setting: Setting) -> str:
    return ", ".join(f"{name} {value}" if name.startswith("-") else value for name, value in setting.items())


def fastest_setting(name: str, choices: Choices, speed: Callable[[Setting], float]) -> Setting:
    """Settles one choice after another."""
    rates: dict[str, list[float]] = {}

    def rate(setting: Setting, runs: int) -> float:
        known = rates.setdefault(describe(setting), [])
        while len(known) < runs:
            try:
                known.append(speed(setting))
            except RuntimeError as error:  # not every combination exists. If none does, the rounds fail.
                print(f"  {error}", file=sys.stderr)
                known.append(0)
            print(f"  {name}, {describe(setting)}: {known[-1]:.1f}", file=sys.stderr)
        return max(known)

    best = {choice: values[0] for choice, values in choices.items()}
    for choice, values in choices.items():
        trials = [best | {choice: value} for value in values]
        top = max(rate(trial, 1) for trial in trials)
        close = [trial for trial in trials if rate(trial, 1) >= CLOSE * top]
        best = max(close, key=lambda trial: rate(trial, 2)) if len(close) > 1 else close[0]
    return best


class Runtime(Protocol):
    def choices(self, work: Work, files: GgufFiles) -> Choices: ...

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        """One timed run, after a warm-up. Raises RuntimeError if the runtime lacks the setting."""


def check_answer(files: GgufFiles, answer: Callable[[list[int], int], str]) -> None:
    """Refuses a runtime that computes the model wrongly, since speculation would speed up its loops.

    `answer` takes a prompt and the most tokens to generate.
    """
    text = answer(files.chat_tokens("What is the capital of France?"), 16)
    if "Paris" not in text:
        raise RuntimeError(f"asked for the capital of France, the runtime replied {text!r}")


def reply_rate(replies: Iterable[tuple[int, float]]) -> float:
    """Takes each reply's tokens after its first, which prefill produces, and their seconds."""
    tokens, seconds = map(sum, zip(*replies, strict=True))
    if tokens == 0:
        raise RuntimeError("every reply ended at its first token")
    return float(tokens / seconds)


def output_of(command: list[str | int | Path], stdin: str | None = None) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed: {result.stderr.strip()[-300:]}")
    return result.stdout


@dataclass
class Kinglet:
    program: Path
    kernels: str
    threads: int
    bits: str
    draft: str

    def flags(self) -> list[str]:
        """For a command that generates replies."""
        return [*self._model_flags(), f"--draft={self.draft}"]

    def _model_flags(self) -> list[str]:
        return [f"--kernels={self.kernels}", f"--threads={self.threads}", f"--bits={self.bits}"]

    def choices(self, work: Work, files: GgufFiles) -> Choices:
        return {}

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        if work.questions:
            return reply_rate(self._reply(work, files.chat_prompt(question)) for question in work.questions)
        flags = [f"--prompt={work.prompt}", f"--generate={work.generate}", f"--depth={work.depth}"]
        speed = self._run("bench", work, [*flags, "--runs=1", *self._model_flags()])
        return float(speed["prefill_tokens_per_s" if work.prompt else "decode_tokens_per_s"])

    def _reply(self, work: Work, prompt: str) -> tuple[int, float]:
        flags = ["--temperature=0", "--no-loop-guard", f"--max-tokens={work.generate}", *self.flags()]
        reply = self._run("generate", work, ["-p", prompt, *flags])
        tokens = len(reply["ids"]) - 1
        return (tokens, tokens / reply["decode_tokens_per_s"]) if tokens > 0 else (0, 0)

    def _run(self, command: str, work: Work, flags: list[str]) -> Any:
        return json.loads(output_of([self.program, command, work.model, "--json", *flags]))
