"""Checks the loop guard (the repetition detector) on a real model, with default options.

Each reply that the guard ends is sampled again without it, from the same seed. It was looping if it then
runs to the token limit, or is repetitive by its zlib compression ratio, which shares no logic with the guard.
"""

import argparse
import json
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

PROMPTS = Path(__file__).with_name("everyday_prompts.txt")
LOOP_RATIO = 0.15  # prose compresses to about half its size


def is_repetitive(text: str) -> bool:
    data = text.encode()
    return len(zlib.compress(data, 9)) < LOOP_RATIO * len(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--prompts", type=Path, default=PROMPTS, help="one on each line")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--program", type=Path, default=Path("build/kinglet"))
    arguments = parser.parse_args()

    def chat(prompt: str, *more: str) -> Any:
        words = [arguments.program, "chat", arguments.model, "-p", prompt, "--seed", str(arguments.seed)]
        return json.loads(subprocess.check_output([*words, "--json", *more], stdin=subprocess.DEVNULL))

    verdicts: Counter[str] = Counter()
    for prompt in arguments.prompts.read_text(encoding="utf-8").splitlines():
        reply = chat(prompt)
        verdict = "ended by itself"
        if reply["finish_reason"] == "length":
            verdict = "FAULT: ran to the limit"
        elif reply["finish_reason"] == "repetition":
            free = chat(prompt, "--no-loop-guard")
            if free["finish_reason"] == "length":
                verdict = "a loop to the limit was ended"
            elif is_repetitive(free["text"]):
                verdict = "a loop that would have stopped later was ended"
            else:
                verdict = "FAULT: ended without a loop"
        verdicts[verdict] += 1
        if reply["finish_reason"] != "stop":
            print(f"{prompt} ({len(reply['ids'])} tokens): {verdict}", flush=True)
    print(json.dumps(verdicts, indent=2))
    sys.exit(any(verdict.startswith("FAULT") for verdict in verdicts))


if __name__ == "__main__":
    main()
