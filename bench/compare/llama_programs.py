"""Any build of llama.cpp or ik_llama.cpp: its llama-bench, and for replies the llama-server beside that."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from gguf_files import GgufFiles
from llama_library import ATTENTION
from runtimes import Choices, Setting, check_answer, output_of, reply_rate
from works import Work

START_SECONDS = 120
# The servers' own n-gram lengths suit GPUs, so short matches and drafts are tried too.
SHORT_LOOKUPS = {"lookup 2 by 3": (2, 3), "lookup 3 by 3": (3, 3), "lookup 3 by 7": (3, 7)}
DRAFTERS = ["ngram-simple", "ngram-map-k", "ngram-mod", "ngram-cache"]


def open_request(port: int, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    message = Request(f"http://127.0.0.1:{port}/{path}", data, {"Content-Type": "application/json"})
    return build_opener(ProxyHandler({})).open(message, timeout=600)


def request(port: int, path: str, body: object = None) -> Any:
    with open_request(port, path, body) as response:
        return json.load(response)


def check_server(port: int, files: GgufFiles) -> None:
    def answer(prompt: list[int], most: int) -> str:
        body = {"prompt": prompt, "max_tokens": most, "temperature": 0}
        return str(request(port, "v1/completions", body)["choices"][0]["text"])

    check_answer(files, answer)


@contextmanager
def serving(command: list[str]) -> Iterator[int]:
    """Starts a server on a free loopback port, and yields the port once the model is loaded."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with (
        TemporaryDirectory() as folder,  # ik_llama.cpp's server writes a log to its working directory
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):
                    request(port, "health")
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{' '.join(command)} did not start")
            try:
                yield port
            except OSError as error:
                raise RuntimeError(f"{' '.join(command)} failed: {error}") from error
        finally:
            server.kill()


def flags_of(program: Path) -> list[str]:
    # ik_llama.cpp's server exits with 1 after its help.
    usage = subprocess.run([program, "--help"], stdout=subprocess.PIPE, text=True, check=False).stdout
    if not usage:
        raise RuntimeError(f"{program} --help printed nothing")
    return usage.replace(",", " ").split()


class LlamaPrograms:
    """The programs' --help says which flags they have."""

    def __init__(self, program: Path, threads: int) -> None:
        """Takes either of the two programs."""
        self.bench = program.with_name("llama-bench")
        self.server = program.with_name("llama-server")
        self.threads = threads

    @cached_property
    def bench_flags(self) -> list[str]:
        return flags_of(self.bench)

    @cached_property
    def server_flags(self) -> list[str]:
        return flags_of(self.server)

    def choices(self, work: Work, files: GgufFiles) -> Choices:
        flags = self.server_flags if work.questions else self.bench_flags
        choices = {"attention": ATTENTION, "weights": files.weight_types()}
        choices |= {flag: ["1", "0"] for flag in ("-rtr", "-thp") if flag in flags}
        if "--spec-type" in flags:
            drafters = [name for name in [*DRAFTERS, "suffix"] if name in flags]
            choices["speculation"] = ["no lookup", *SHORT_LOOKUPS, *drafters]
        return choices

    def server_command(self, files: GgufFiles, setting: Setting) -> list[str]:
        flash = "on" if setting["attention"].startswith("flash") else "off"
        switches = [flag for flag, value in setting.items() if flag.startswith("-") and value == "1"]
        return [
            str(self.server),
            *self._model_flags(files, setting),
            "-fa",
            flash,
            *self._speculation(setting),
            *switches,
        ]

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        if work.questions:
            return self._replies(work, files, self.server_command(files, setting))
        flash = int(setting["attention"].startswith("flash"))
        command: list[str | int | Path] = [
            self.bench,
            *self._model_flags(files, setting),
            "-fa",
            flash,
            "-r",
            1,
            "-o",
            "json",
        ]
        command += [word for switch in setting.items() if switch[0].startswith("-") for word in switch]
        if work.depth and "-gp" in self.bench_flags:
            command += ["-p", 0, "-n", 0, "-gp", f"{work.depth},{work.generate}"]
        else:
            command += [
                "-p",
                work.prompt,
                "-n",
                work.generate,
                *(["-d", str(work.depth)] if work.depth else []),
            ]
        (result,) = json.loads(output_of(command))
        return float(result["avg_ts"])

    def _model_flags(self, files: GgufFiles, setting: Setting) -> list[str]:
        cache = setting["attention"].split(", ")[1]
        return [
            "-m",
            str(files.portable_path(setting["weights"])),
            "-t",
            str(self.threads),
            "-ctk",
            cache,
            "-ctv",
            cache,
        ]

    def _speculation(self, setting: Setting) -> list[str]:
        name = setting.get("speculation", "no lookup")
        if name not in SHORT_LOOKUPS:
            return [] if name == "no lookup" else ["--spec-type", name]
        match, draft = SHORT_LOOKUPS[name]
        if "--spec-ngram-simple-size-n" in self.server_flags:
            sizes = ["--spec-ngram-simple-size-n", str(match), "--spec-ngram-simple-size-m", str(draft)]
            return ["--spec-type", "ngram-simple", *sizes]
        return ["--spec-type", f"ngram-simple:ngram_size_n={match},ngram_size_m={draft},n_max={draft}"]

    def _replies(self, work: Work, files: GgufFiles, command: list[str]) -> float:
        prompts = [files.chat_tokens(question) for question in work.questions]
        context = max(map(len, prompts)) + 2 * work.generate
        options = {"n_predict": work.generate, "temperature": 0, "top_k": 1, "cache_prompt": False}
        with serving([*command, "-c", str(context), "-np", "1"]) as port:
            check_server(port, files)
            timings = [
                request(port, "completion", options | {"prompt": prompt})["timings"] for prompt in prompts
            ]
        return reply_rate((timing["predicted_n"] - 1, timing["predicted_ms"] / 1e3) for timing in timings)
