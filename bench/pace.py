"""The ratio of CPU time per token with `--pace 10` to that with no rate limit, from alternating runs."""

import argparse
import json
import resource
import statistics
import subprocess
from pathlib import Path

TOKENS = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--program", type=Path, default=Path("build/kinglet"))
    arguments = parser.parse_args()

    def cpu_seconds(tokens: int, pace: int) -> float:
        words = [arguments.program, "generate", arguments.model, "-p", "1, 2, 3, 4, 5, 6,", "--json"]
        words += ["--temperature", 0, "--draft", "off", "--max-tokens", tokens, "--pace", pace]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        if len(json.loads(subprocess.check_output(list(map(str, words))))["ids"]) != tokens:
            raise SystemExit("the reply ended early")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    ratios = []
    for _ in range(arguments.pairs):
        opening = cpu_seconds(1, 0)
        unpaced, paced = (cpu_seconds(1 + TOKENS, pace) - opening for pace in (0, 10))
        ratios.append(paced / unpaced)
    print(f"median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main()
