"""KL against file size, for each quantization method. Prints a table, and can plot it with llama.cpp's."""

import argparse
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kept import kept_fields

BITS = ("4", "5", "6", "8")
# The sizes of llama.cpp's 4-bit files.
SIZES = {"135M": "92MB", "360M": "229MB"}
# 135M's sizes at uniform bit widths, to compare mixed bit widths at equal size.
EQUAL_SIZES = {"4": "80.6MB", "5": "93.87MB", "6": "103.5MB"}

# MB, and KL on the same eight windows. All but Q8_0 were made with an importance matrix.
LLAMA_CPP = {
    "135M": {"Q4_0": (92, 0.139), "IQ4_NL": (92, 0.082), "Q4_K_M": (105, 0.036), "Q8_0": (145, 0.0038)},
    "360M": {"Q4_0": (230, 0.094), "IQ4_NL": (229, 0.064), "Q4_K_M": (271, 0.023)},
}


@dataclass(frozen=True)
class Case:
    model: str
    option: str  # bits or size
    value: str
    effort: str


@dataclass
class Score:
    megabytes: float
    kl: float
    kl_wide: float
    kl_chat: float


def cases(model: str) -> list[Case]:
    uniform = [Case(model, "bits", bits, "fast") for bits in BITS]
    chosen = [Case(model, "size", SIZES[model], effort) for effort in ("fast", "good")]
    if model == "135M":
        chosen += [Case(model, "size", size, "fast") for size in EQUAL_SIZES.values()]
        chosen.append(Case(model, "size", EQUAL_SIZES["5"], "good"))
        uniform.append(Case(model, "bits", "5", "good"))
    return chosen + uniform


def measure(case: Case, file: Path, arguments: argparse.Namespace) -> Score:
    def run(*words: object) -> Any:
        return json.loads(
            subprocess.check_output([str(word) for word in (arguments.program, *words, "--json")])
        )

    def kl(option: str, path: Path, windows: int) -> float:
        return float(
            run("eval", "perplexity", file, "--reference", source, option, path, "--windows", windows)["kl"]
        )

    source = f"HuggingFaceTB/SmolLM2-{case.model}-Instruct"
    if not file.exists():
        run("pack", source, "-o", file, f"--{case.option}", case.value, "--effort", case.effort)
    return Score(
        file.stat().st_size / 1e6,
        kl("--text", arguments.text, 8),
        kl("--text", arguments.text, 40),
        kl("--data", arguments.chats, 40),
    )


def kept_score(case: Case, arguments: argparse.Namespace) -> Score:
    file = arguments.results / f"{case.model}-{case.value}-{case.effort}.kinglet"
    return Score(**kept_fields(file.with_suffix(".json"), lambda: measure(case, file, arguments)))


def table(scores: dict[Case, Score]) -> str:
    lines = ["| Model | Widths | `--effort` | MB | KL, 8 windows | 40 windows | 40 chats |", "|---" * 7 + "|"]
    for case, score in scores.items():
        cells = [case.model, f"`--{case.option} {case.value}`", f"`{case.effort}`", f"{score.megabytes:.1f}"]
        cells += [f"{kl:.4f}" for kl in (score.kl, score.kl_wide, score.kl_chat)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(scores: dict[Case, Score], models: list[str], path: Path) -> None:
    from matplotlib import pyplot  # only a plot needs it

    figure, panels = pyplot.subplots(
        1, len(models), figsize=(8, 3.6), sharey=True, squeeze=False, layout="constrained"
    )
    lines = {
        ("bits", "fast"): ("Kinglet, --bits", "o-"),
        ("size", "fast"): ("--size", "^"),
        ("size", "good"): ("--size, --effort good", "D"),
    }
    for model, panel in zip(models, panels[0], strict=True):
        for kind, (label, style) in lines.items():
            line = [
                score
                for case, score in scores.items()
                if (case.model, case.option, case.effort) == (model, *kind)
            ]
            panel.plot([score.megabytes for score in line], [score.kl for score in line], style, label=label)
        panel.plot(*zip(*LLAMA_CPP[model].values(), strict=True), "ks", label="llama.cpp")
        for name, point in LLAMA_CPP[model].items():
            panel.annotate(
                name, point, xytext=(0, 6), textcoords="offset points", ha="center", fontsize="small"
            )
        panel.set(title=f"SmolLM2-{model}", xlabel="File, MB", yscale="log")
        panel.margins(0.08)
        panel.yaxis.set_major_formatter("{x:g}")
    panels[0][0].set(ylabel="KL from float32")
    panels[0][-1].legend(fontsize="small")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="WikiText-2's raw test split")
    parser.add_argument("chats", type=Path, help="held-out chats, one JSON record a line")
    parser.add_argument(
        "--results", type=Path, required=True, help="a folder for the packed files and the results so far"
    )
    parser.add_argument("--models", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--program", type=Path, default=Path("build/kinglet"))
    parser.add_argument("--plot", type=Path, help="a picture to write; needs matplotlib")
    arguments = parser.parse_args()
    scores = {case: kept_score(case, arguments) for model in arguments.models for case in cases(model)}
    print(table(scores))
    if arguments.plot:
        plot(scores, arguments.models, arguments.plot)


if __name__ == "__main__":
    main()
