"""Times Kinglet and its peers in turns, each peer at its best setting, and prints the ratios."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from family_shapes import ShapeFiles, family_works
from gguf_files import GgufFiles
from llama_library import LlamaLibrary
from llama_programs import LlamaPrograms
from report import Row, plot, table
from runtimes import Kinglet, Runtime, describe, parser_for
from search import Search, StagedSearch
from works import all_works, read_questions

BENCH = Path(__file__).resolve().parent.parent
QUESTIONS = [BENCH / "everyday_prompts.txt", BENCH / "edits.jsonl"]
OPENVINO_LIMITS = {"avx2": "AVX2", "avxvnni": "AVX2_VNNI"}  # keep OpenVINO to the named instructions


def measure(name: str, searches: Sequence[Search], arguments: argparse.Namespace) -> Row:
    print(name, file=sys.stderr)
    work = arguments.works[name]
    writer = arguments.program.parent / "bench/bench_write_shape"
    files = (
        ShapeFiles(Path(work.model), writer) if arguments.families else GgufFiles(work.model, arguments.cache)
    )
    settings = {search.title: search.best(work, files) for search in searches}
    runtimes = {search.title: search.runtime for search in searches}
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
    print(table([row]).splitlines()[-1], file=sys.stderr)  # in case the run is stopped
    return row


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("", __doc__)
    parser.add_argument(
        "--llama-bench",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "PATH"),
        help="a further peer, built for the same instructions, with llama-server in the same folder",
    )
    parser.add_argument(
        "--only", action="append", metavar="TEXT", help="the works whose names contain any of these"
    )
    parser.add_argument(
        "--prompts", type=Path, action="append", metavar="FILE", help="for replies: text or .jsonl"
    )
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        choices=["llama.cpp", "OpenVINO"],
        help="a peer to leave out",
    )
    parser.add_argument(
        "--skip", nargs="+", default=[], metavar="VALUE", help="peers' values not to try, such as Q8_0"
    )
    parser.add_argument("--replies", type=int, default=6, metavar="N", help="how many from each such file")
    parser.add_argument("--families", action="store_true", help="other families' shapes, in place of SmolLM2")
    parser.add_argument("--draft", default="auto", help="for Kinglet's replies")
    parser.add_argument("--bits", default="auto", help="for Kinglet")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="a .png or .svg to write")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds, arguments.replies) < 1:
        parser.error("--threads, --rounds and --replies must be at least 1")
    files = arguments.prompts or QUESTIONS
    works = all_works([question for path in files for question in read_questions(path, arguments.replies)])
    if arguments.families:
        works = family_works(arguments.cache)
    wanted = [text.lower() for text in arguments.only or [""]]
    arguments.works = {
        name: work for name, work in works.items() if any(text in name.lower() for text in wanted)
    }
    if not arguments.works:
        parser.error(f"--only matches none of: {'; '.join(works)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if limit := OPENVINO_LIMITS.get(arguments.kernels):
        # OpenVINO and its oneDNN choose kernels separately, and fail if they disagree.
        os.environ.update(OV_CPU_MAX_ISA=limit, ONEDNN_MAX_CPU_ISA=limit)
    from openvino_peer import OpenVino  # after that limit is set

    threads = arguments.threads
    runtimes: dict[str, Runtime] = {
        "Kinglet": Kinglet(arguments.program, arguments.kernels, threads, arguments.bits, arguments.draft),
        "llama.cpp": LlamaLibrary(threads),
        **({} if arguments.families else {"OpenVINO": OpenVino(threads)}),
        **{name: LlamaPrograms(Path(path).absolute(), threads) for name, path in arguments.llama_bench},
    }
    print()
    searches = [
        StagedSearch(title, runtime, arguments.skip)
        for title, runtime in runtimes.items()
        if title not in arguments.without
    ]
    rows = [measure(name, searches, arguments) for name in arguments.works]
    print(table(rows))
    if arguments.plot:
        files = "Random weights" if arguments.families else f"--bits {arguments.bits}"
        plot(rows, f"{files}, {arguments.kernels}, {arguments.threads} threads", arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
