"""KL against the file's bytes, for each way to pack. Prints a table, and can plot it beside llama.cpp's."""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kept import kept_fields

SIZES = {"135M": ("85MB", "92MB", "105MB"), "360M": ("229MB", "271MB")}
BITS = ("4", "5", "6", "8")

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
    careful = [Case(model, "bits", bits, "good") for bits in BITS[:2]]
    return uniform + careful + [Case(model, "size", size, "good") for size in SIZES[model]]


def measure(case: Case, arguments: argparse.Namespace) -> Score:
    def run(*words: object) -> Any:
        return json.loads(
            subprocess.check_output([str(word) for word in (arguments.program, *words, "--json")])
        )

    source = f"HuggingFaceTB/SmolLM2-{case.model}-Instruct"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.kinglet"
        packed = run("pack", source, "-o", file, f"--{case.option}", case.value, "--effort", case.effort)

        def kl(option: str, path: Path, windows: int) -> float:
            return float(
                run("eval", "perplexity", file, "--reference", source, option, path, "--windows", windows)[
                    "kl"
                ]
            )

        return Score(
            packed["bytes"] / 1e6,
            kl("--text", arguments.text, 8),
            kl("--text", arguments.text, 40),
            kl("--data", arguments.chats, 40),
        )


def kept_score(case: Case, arguments: argparse.Namespace) -> Score:
    path = arguments.results / f"{case.model}-{case.value}-{case.effort}.json"
    return Score(**kept_fields(path, lambda: measure(case, arguments)))


def table(scores: dict[Case, Score]) -> str:
    lines = ["| Model | Widths | `--effort` | MB | KL, 8 windows | 40 windows | Chat |", "|---" * 7 + "|"]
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
        ("bits", "fast"): "Kinglet",
        ("bits", "good"): "--effort good",
        ("size", "good"): "--size, --effort good",
    }
    for model, panel in zip(models, panels[0], strict=True):
        for kind, label in lines.items():
            line = [
                score
                for case, score in scores.items()
                if (case.model, case.option, case.effort) == (model, *kind)
            ]
            panel.plot([score.megabytes for score in line], [score.kl for score in line], "o-", label=label)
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
    parser.add_argument("--results", type=Path, required=True, help="a folder for the results so far")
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
