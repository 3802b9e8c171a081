"""What the comparison asks of a runtime, and Kinglet's side of it."""

import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gguf_files import GgufFiles
from works import Work

# What to try, by name, in this order. The first value of each is where the search starts.
Choices = dict[str, list[str]]
Setting = dict[str, str]


class Runtime(Protocol):
    def choices(self, work: Work, files: GgufFiles) -> Choices: ...

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        """One timed run, after a warm-up. Raises RuntimeError if the runtime lacks the setting."""


def reply_rate(replies: Iterable[tuple[int, float]]) -> float:
    """Takes each reply's tokens after its first, which prefill produces, and their seconds."""
    tokens, seconds = map(sum, zip(*replies, strict=True))
    if tokens == 0:
        raise RuntimeError("every reply ended at its first token")
    return float(tokens / seconds)


def output_of(command: list[str | int | Path]) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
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

    def choices(self, work: Work, files: GgufFiles) -> Choices:
        return {}

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        if work.questions:
            return reply_rate(self._reply(work, files.chat_prompt(question)) for question in work.questions)
        flags = [f"--prompt={work.prompt}", f"--generate={work.generate}", f"--depth={work.depth}"]
        speed = self._run("bench", work, [*flags, "--runs=1"])
        return float(speed["prefill_tokens_per_s" if work.prompt else "decode_tokens_per_s"])

    def _reply(self, work: Work, prompt: str) -> tuple[int, float]:
        flags = [
            "--temperature=0",
            "--no-loop-guard",
            f"--max-tokens={work.generate}",
            f"--draft={self.draft}",
        ]
        reply = self._run("generate", work, ["-p", prompt, *flags])
        tokens = len(reply["ids"]) - 1
        return (tokens, tokens / reply["decode_tokens_per_s"]) if tokens > 0 else (0, 0)

    def _run(self, command: str, work: Work, flags: list[str]) -> Any:
        common = ["--json", f"--kernels={self.kernels}", f"--threads={self.threads}", f"--bits={self.bits}"]
        return json.loads(output_of([self.program, command, work.model, *common, *flags]))
