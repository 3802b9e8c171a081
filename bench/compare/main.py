"""Times Kinglet and its peers in turns, each peer at its best setting, and prints the ratios."""

import argparse
import os
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from family_shapes import ShapeFiles, family_works
from gguf_files import GgufFiles
from llama_library import LlamaLibrary
from llama_programs import LlamaPrograms
from report import Row, plot, table
from runtimes import Kinglet, Runtime, Setting, describe, fastest_setting, parser_for
from works import Work, all_works, read_questions

BENCH = Path(__file__).resolve().parent.parent
QUESTIONS = [BENCH / "everyday_prompts.txt", BENCH / "edits.jsonl"]
ONEDNN_LIMITS = {"avx2": "AVX2", "avxvnni": "AVX2_VNNI"}  # keep OpenVINO to the named instructions


@dataclass
class Search:
    """Finds a runtime's fastest settings. Long works start from that of a short one."""

    title: str
    runtime: Runtime
    found: dict[tuple[Work, str], Setting] = field(default_factory=dict)

    def best(self, work: Work, files: GgufFiles) -> Setting:
        choices = self.runtime.choices(work, files)
        short = work.shortened()
        shared = {name: values for name, values in choices.items() if name != "speculation"}
        if (key := (short, str(shared))) not in self.found:
            speed = partial(self.runtime.tokens_per_s, short, files)
            self.found[key] = fastest_setting(self.title, shared, speed)
        if work == short:
            return self.found[key]
        own = {name: choices[name] for name in work.own_choices() if name in choices}
        return fastest_setting(
            self.title, own, partial(self.runtime.tokens_per_s, work, files), self.found[key]
        )


def measure(name: str, searches: dict[str, Search], arguments: argparse.Namespace) -> Row:
    print(name, file=sys.stderr)
    work = arguments.works[name]
    writer = arguments.program.parent / "bench/bench_write_shape"
    files = (
        ShapeFiles(Path(work.model), writer) if arguments.families else GgufFiles(work.model, arguments.cache)
    )
    settings = {title: search.best(work, files) for title, search in searches.items()}
    runtimes = {title: search.runtime for title, search in searches.items()}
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
    if arguments.kernels in ONEDNN_LIMITS:
        os.environ["ONEDNN_MAX_CPU_ISA"] = ONEDNN_LIMITS[arguments.kernels]
    from openvino_peer import OpenVino  # after that limit is set

    threads = arguments.threads
    runtimes: dict[str, Runtime] = {
        "Kinglet": Kinglet(arguments.program, arguments.kernels, threads, arguments.bits, arguments.draft),
        "llama.cpp": LlamaLibrary(threads),
        **({} if arguments.families else {"OpenVINO": OpenVino(threads)}),
        **{name: LlamaPrograms(Path(path).absolute(), threads) for name, path in arguments.llama_bench},
    }
    print()
    searches = {
        title: Search(title, runtime) for title, runtime in runtimes.items() if title not in arguments.without
    }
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
