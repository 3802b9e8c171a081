"""`kinglet serve` with eight clients against llama.cpp's server, and with one against the C++ API."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gguf_files import GgufFiles
from llama_programs import LlamaPrograms, check_server, open_request, request, serving
from main import QUESTIONS, measure
from report import table
from runtimes import Choices, Kinglet, Runtime, Setting, output_of, parser_for, reply_rate
from search import Search
from works import MODEL, REPLY_TOKENS, Work, read_questions

CLIENTS = 8
GREEDY: dict[str, object] = {"max_tokens": REPLY_TOKENS, "temperature": 0, "top_k": 1}


def stream(port: int, body: dict[str, object]) -> tuple[int, float]:
    """A reply's tokens after its first, and the seconds from its first event to its last."""
    tokens, times = 0, []
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    with open_request(port, "v1/completions", streamed) as lines:
        for line in lines:
            if line.startswith(b"data: {"):
                times.append(time.perf_counter())
                tokens = json.loads(line[6:]).get("usage", {}).get("completion_tokens", tokens)
    if tokens == 0:
        raise RuntimeError("a stream ended without its usage")
    return tokens - 1, times[-1] - times[0]


def total_rate(port: int, work: Work, files: GgufFiles, options: dict[str, object]) -> float:
    """Reply tokens a second, prefill included. No reply is streamed, since that costs llama.cpp more."""

    def tokens_after(prompt: list[int]) -> int:
        return int(
            request(port, "v1/completions", options | {"prompt": prompt})["usage"]["completion_tokens"]
        )

    prompts = [files.chat_tokens(question) for question in work.questions]
    check_server(port, files)
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        tokens = sum(clients.map(tokens_after, prompts))
    return tokens / (time.perf_counter() - began)


@dataclass
class KingletServer:
    kinglet: Kinglet
    is_alone: bool

    def choices(self, work: Work, files: GgufFiles) -> Choices:
        return {}

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        options = GREEDY | {"loop_guard": False}
        output_of([self.kinglet.program, "pull", work.model])  # packing may outlast the wait for a server
        with serving([str(self.kinglet.program), "serve", work.model, *self.kinglet.flags()]) as port:
            if not self.is_alone:
                return total_rate(port, work, files, options)
            prompts = map(files.chat_tokens, work.questions)
            return reply_rate([stream(port, options | {"prompt": prompt}) for prompt in prompts])


class LlamaServer(LlamaPrograms):
    def choices(self, work: Work, files: GgufFiles) -> Choices:
        choices = super().choices(work, files) | {"KV cache": ["a cache each", "unified cache"]}
        return choices | ({"speculation": ["no lookup", "lookup 3 by 3"]} if "speculation" in choices else {})

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        longest = max(len(files.chat_tokens(question)) for question in work.questions)
        slots = ["-np", str(CLIENTS), "-c", str(CLIENTS * (longest + 2 * work.generate))]
        slots += ["-kvu"] if setting["KV cache"] == "unified cache" else []
        with serving([*self.server_command(files, setting), *slots]) as port:
            return total_rate(port, work, files, GREEDY)


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("server", __doc__)
    parser.add_argument("--llama-server", type=Path, metavar="PATH", help="built for the same instructions")
    parser.add_argument("--sizes", nargs="+", default=["360M"], help="of SmolLM2")
    parser.add_argument("--prompts", type=Path, default=QUESTIONS[0], metavar="FILE", help="text or .jsonl")
    parser.add_argument("--replies", type=int, default=3 * CLIENTS, metavar="N")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.set_defaults(families=False)
    return parser.parse_args()


def main() -> None:
    """With --llama-server it times eight clients, and otherwise one."""
    arguments = parse_arguments()
    peer = arguments.llama_server
    # Speculation adapts to the times that it sees, which would only add noise to a comparison with itself.
    kinglet = Kinglet(
        arguments.program, arguments.kernels, arguments.threads, "auto", "auto" if peer else "off"
    )
    runtimes: dict[str, Runtime] = {"Kinglet": KingletServer(kinglet, is_alone=not peer)}
    runtimes |= {"llama.cpp": LlamaServer(peer.absolute(), arguments.threads)} if peer else {"C++": kinglet}
    questions = tuple(read_questions(arguments.prompts, arguments.replies))
    arguments.works = {
        f"{'Eight clients' if peer else 'One client'}, {size}": Work(
            MODEL.format(size), generate=REPLY_TOKENS, questions=questions
        )
        for size in arguments.sizes
    }
    searches = [Search(title, runtime) for title, runtime in runtimes.items()]
    print(table([measure(name, searches, arguments) for name in arguments.works]))


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
