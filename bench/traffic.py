"""Checks the memory-traffic counters against cachegrind's last-level cache misses.

Needs valgrind, which runs the AVX2 kernels. Each figure is a longer run minus a shorter one, which cancels
out opening the model.
"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

LINE_BYTES = 64
COPIED = "Repeat this: one, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve, thirteen."
STORY = "Tell me a long story."


class Counter:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.chat = [arguments.program.resolve(), "chat", arguments.model, "--json", "--temperature", "0"]
        self.chat += ["--threads", "1", "--kernels", "avx2"]
        self.cache = f"--LL={arguments.cache_mb << 20},16,{LINE_BYTES}"
        self.folder = folder

    def history(self, text: str, *options: object) -> Path:
        """Prefills a session without valgrind, for the slow runs to start from."""
        path = self.folder / "history"
        path.unlink(missing_ok=True)
        words = [*self.chat, *options, "--session", path, "-p", text, "--max-tokens", 1]
        subprocess.run(list(map(str, words)), check=True, capture_output=True)
        return path

    def count(self, history: Path | None, *options: object) -> tuple[int, int]:
        session = ["--session", shutil.copy(history, self.folder / "copy")] if history else []
        valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", self.cache]
        words = [*valgrind, "--cachegrind-out-file=/dev/null", *self.chat, *session, *options]
        run = subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True)
        (reads,) = re.findall(r"LLd misses:.*\(\s*([\d,]+) rd", run.stderr)
        return json.loads(run.stdout)["bytes_read"], int(reads.replace(",", "")) * LINE_BYTES

    def decoding(self, name: str, history: Path | None, *options: object) -> None:
        show(name, *(self.count(history, *options, "--max-tokens", tokens) for tokens in (4, 20)))


def show(name: str, shorter: tuple[int, int], longer: tuple[int, int]) -> None:
    counted, missed = (long - short for short, long in zip(shorter, longer, strict=True))
    print(
        f"| {name} | {counted / 1e6:,.1f} | {missed / 1e6:,.1f} | {counted / missed - 1:+.1%} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a small packed model")
    parser.add_argument("text", type=Path, help="at least 20 kB of prose")
    parser.add_argument("--adapter", type=Path)
    parser.add_argument("--draft", type=Path)
    parser.add_argument("--cache-mb", type=int, default=8, help="of the simulated last level")
    parser.add_argument("--program", type=Path, default=Path("build/kinglet"))
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8")
    plain = ("--draft", "off", "-p", STORY)
    print("| Work | Counted, MB | Missed, MB | Difference |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        counter = Counter(arguments, Path(folder))
        counter.decoding("Decoding", None, *plain)
        counter.decoding("After a long history", counter.history(text[:20_000]), *plain)
        budget = ("--cache-budget", "24MB")
        counter.decoding("The same, compressed", counter.history(text[:20_000], *budget), *budget, *plain)
        if arguments.adapter:
            counter.decoding("With an adapter", None, *plain, "--adapter", arguments.adapter)
        counter.decoding("With prompt lookup", None, "--draft", "lookup", "-p", COPIED)
        if arguments.draft:
            counter.decoding("With a shared draft", None, "--draft", arguments.draft, "-p", COPIED)
        prompts = (counter.count(None, "-p", text[:size], "--max-tokens", 1) for size in (600, 1700))
        show("A prompt", *prompts)


if __name__ == "__main__":
    main()
