"""Perplexity and recall against KV cache size, for each cache policy. Prints a table, and can plot it."""

import argparse
import json
import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kept import kept_fields

MODELS = {"135M": 23_040, "360M": 40_960}  # the bytes of one token's keys and values in fp16
RECALL = {2048: (5, 24), 8192: (6, 40)}  # by context length: windows, and facts per window
POLICIES = ("tiered", "merge", "window")


@dataclass(frozen=True)
class Case:
    model: str
    context: int
    policy: str
    share: int = 0  # the budget is the fp16 bytes divided by this


@dataclass
class Score:
    perplexity: float
    recalled: int | None


def cases() -> list[Case]:
    """The plot's cases are on the smaller model and context, since the others take far longer."""
    kinds = [("full", 0), ("tiered", 4), ("tiered", 8), ("merge", 4)]
    listed = [Case(model, context, *kind) for context in (2048, 8192) for model in MODELS for kind in kinds]
    plotted = [Case("135M", 2048, policy, share) for policy in POLICIES for share in (4, 8, 16)]
    return list(dict.fromkeys(listed + plotted))


def measure(case: Case, arguments: argparse.Namespace) -> Score:
    def run(what: str, *options: object) -> Any:
        command = [arguments.program, "eval", what, f"HuggingFaceTB/SmolLM2-{case.model}-Instruct", "--json"]
        command += ["--bits", 4, "--threads", 1, "--text", arguments.text, "--context", case.context]
        command += ["--cache-policy", case.policy, *options]
        if case.share:
            command += ["--cache-budget", MODELS[case.model] * case.context // case.share]
        return json.loads(subprocess.check_output([str(word) for word in command]))

    short = case.context == 2048
    scored = run("perplexity", "--windows", 6 if short else 2)
    if case.share and not scored["compressed_throughout"]:
        raise SystemExit(f"{case}: scoring began before the cache had filled")
    if not short and case.policy == "merge":
        return Score(scored["perplexity"], None)
    windows, facts = RECALL[case.context]
    return Score(scored["perplexity"], run("recall", "--windows", windows, "--facts", facts)["recalled"])


def measure_all(arguments: argparse.Namespace) -> dict[Case, Score]:
    def score(case: Case) -> Score:
        path = arguments.results / f"{case.model}-{case.context}-{case.policy}-{case.share}.json"
        return Score(**kept_fields(path, lambda: measure(case, arguments)))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(cases(), pool.map(score, cases()), strict=True))


def rise(scores: dict[Case, Score], case: Case) -> float:
    return 100 * (scores[case].perplexity / scores[Case(case.model, case.context, "full")].perplexity - 1)


def table(scores: dict[Case, Score]) -> str:
    lines = [
        "| Tokens | Policy | Bytes | " + " | ".join(f"{m} perplexity | {m} recalled" for m in MODELS) + " |"
    ]
    lines.append("|---" * (3 + 2 * len(MODELS)) + "|")
    for context, policy, share in [(c.context, c.policy, c.share) for c in scores if c.model == "360M"]:
        cells = [f"{context:,}", f"`{policy}`", f"1/{share}" if share else ""]
        for model in MODELS:
            case = Case(model, context, policy, share)
            perplexity = f"{rise(scores, case):+.2f}%" if share else f"{scores[case].perplexity:.2f}"
            recalled = scores[case].recalled
            cells += [
                perplexity,
                "not run" if recalled is None else f"{recalled} of {math.prod(RECALL[context])}",
            ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(scores: dict[Case, Score], path: Path) -> None:
    from matplotlib import pyplot  # only a plot needs it

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3.4), sharex=True, layout="constrained")
    fp16_megabytes = MODELS["135M"] * 2048 / 1e6
    for policy in POLICIES:
        line = [Case("135M", 2048, policy, share) for share in (4, 8, 16)]
        megabytes = [fp16_megabytes / case.share for case in line]
        left.plot(megabytes, [rise(scores, case) for case in line], "o-", label=policy)
        right.plot(megabytes, [scores[case].recalled for case in line], "o-")
    left.axhline(0, color="black", linestyle=":", linewidth=1, label="full")
    right.axhline(scores[Case("135M", 2048, "full")].recalled, color="black", linestyle=":", linewidth=1)
    left.set_yscale("symlog", linthresh=1)
    left.yaxis.set_major_formatter("{x:g}")
    left.set(ylabel="Rise in perplexity, %", xlim=(0, None), ylim=(-0.2, 100))
    right.set(ylabel=f"Facts recalled, of {math.prod(RECALL[2048])}")
    left.legend(loc="center left")
    figure.suptitle("SmolLM2-135M, 2,048 tokens")
    figure.supxlabel(f"Cache, MB (fp16 takes {fp16_megabytes:.0f})", fontsize="medium")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file of at least 50,000 tokens")
    parser.add_argument("--results", type=Path, required=True, help="a folder for the results so far")
    parser.add_argument("--program", type=Path, default=Path("build/kinglet"))
    parser.add_argument("--plot", type=Path, help="a picture to write; needs matplotlib")
    arguments = parser.parse_args()
    scores = measure_all(arguments)
    print(table(scores))
    if arguments.plot:
        plot(scores, arguments.plot)


if __name__ == "__main__":
    main()
