"""Times Kinglet and its peers in turns, each peer at its best setting, and prints the ratios."""

import argparse
import ctypes
import sys
from pathlib import Path

import llama_cpp
from gguf_files import GgufFiles
from report import Row, plot, table
from runtimes import Kinglet, LlamaBench, LlamaLibrary, Runtime, Setting, Work

SIZES = ["135M", "360M", "1.7B"]
MODEL = "HuggingFaceTB/SmolLM2-{}-Instruct"
WORKS = {
    **{f"Prompt of 512, {size}": Work(MODEL.format(size), prompt=512) for size in SIZES},
    **{f"Decoding, {size}": Work(MODEL.format(size), generate=64) for size in SIZES},
    "Decoding after 4,096, 360M": Work(MODEL.format("360M"), generate=64, depth=4096),
}
CLOSE = 0.9  # one run cannot tell apart settings within this share of each other

QUIET = llama_cpp.llama_log_callback(lambda level, text, context: None)


def describe(setting: Setting) -> str:
    return ", ".join(f"{name} {value}" if name.startswith("-") else value for name, value in setting.items())


def best_setting(name: str, runtime: Runtime, work: Work, files: GgufFiles) -> Setting:
    """Settles one choice after another."""
    rates: dict[str, list[float]] = {}

    def rate(setting: Setting, runs: int) -> float:
        known = rates.setdefault(describe(setting), [])
        while len(known) < runs:
            known.append(runtime.tokens_per_s(work, files, setting))
            print(f"  {name}, {describe(setting)}: {known[-1]:.1f}", file=sys.stderr)
        return max(known)

    choices = runtime.choices(files)
    best = {choice: values[0] for choice, values in choices.items()}
    for choice, values in choices.items():
        trials = [best | {choice: value} for value in values]
        top = max(rate(trial, 1) for trial in trials)
        close = [trial for trial in trials if rate(trial, 1) >= CLOSE * top]
        best = max(close, key=lambda trial: rate(trial, 2)) if len(close) > 1 else close[0]
    return best


def measure(name: str, runtimes: dict[str, Runtime], arguments: argparse.Namespace) -> Row:
    print(name, file=sys.stderr)
    work = WORKS[name]
    files = GgufFiles(work.model, arguments.cache)
    settings = {title: best_setting(title, runtime, work, files) for title, runtime in runtimes.items()}
    row = Row(
        name, {title: [] for title in runtimes}, {title: describe(settings[title]) for title in runtimes}
    )
    for _ in range(arguments.rounds):
        for title, runtime in runtimes.items():
            row.rates[title].append(runtime.tokens_per_s(work, files, settings[title]))
        print(
            "  " + ", ".join(f"{title} {rates[-1]:.1f}" for title, rates in row.rates.items()),
            file=sys.stderr,
        )
    return row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev compare KERNELS", description=__doc__)
    for name in ("--program", "--cache"):
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--kernels", required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--llama-bench",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "PATH"),
        help="a further peer, built for the same instructions",
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="the works whose names contain this")
    parser.add_argument("--bits", default="auto", help="for Kinglet")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="a .png or .svg to write")
    arguments = parser.parse_args()
    arguments.works = [name for name in WORKS if arguments.only.lower() in name.lower()]
    if not arguments.works:
        parser.error(f"--only matches none of: {'; '.join(WORKS)}")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    llama_cpp.llama_log_set(QUIET, ctypes.c_void_p())
    llama_cpp.llama_backend_init()
    print(f"llama-cpp-python {llama_cpp.__version__}: {llama_cpp.llama_print_system_info().decode()}\n")
    runtimes: dict[str, Runtime] = {
        "Kinglet": Kinglet(arguments.program, arguments.kernels, arguments.threads, arguments.bits),
        "llama.cpp": LlamaLibrary(arguments.threads),
        **{
            name: LlamaBench(Path(path).absolute(), arguments.threads) for name, path in arguments.llama_bench
        },
    }
    rows = [measure(name, runtimes, arguments) for name in arguments.works]
    print(table(rows))
    if arguments.plot:
        plot(rows, f"SmolLM2, {arguments.kernels}, {arguments.threads} threads", arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
