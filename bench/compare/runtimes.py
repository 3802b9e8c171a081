"""One timed run of each runtime. All time the same work: random tokens, no sampling, after a warm-up."""

import json
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import llama_cpp
from gguf_files import GgufFiles

# What to try, by name. The first value of each is where the search starts. Attention is settled before
# the weights, since at depth a slow kind would hide their differences.
Choices = dict[str, list[str]]
Setting = dict[str, str]

ATTENTION = ["flash, f16", "plain, f16", "flash, q8_0"]


@dataclass(frozen=True)
class Work:
    model: str
    prompt: int = 0
    generate: int = 0
    depth: int = 0


class Runtime(Protocol):
    def choices(self, files: GgufFiles) -> Choices: ...

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float: ...


def output_of(command: list[str | int | Path]) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed: {result.stderr.strip()[-300:]}")
    return result.stdout


@dataclass
class Kinglet:
    program: Path
    kernels: str
    threads: int
    bits: str

    def choices(self, files: GgufFiles) -> Choices:
        return {}

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        flags = {"prompt": work.prompt, "generate": work.generate, "depth": work.depth, "runs": 1}
        words = [
            f"--{name}={value}"
            for name, value in (flags | {"threads": self.threads, "bits": self.bits}).items()
        ]
        speed = json.loads(
            output_of([self.program, "bench", work.model, "--json", "--kernels", self.kernels, *words])
        )
        return float(speed["prefill_tokens_per_s" if work.prompt else "decode_tokens_per_s"])


@dataclass
class LlamaLibrary:
    """llama.cpp from the llama-cpp-python package, through its C interface: one call from Python a step."""

    threads: int

    def choices(self, files: GgufFiles) -> Choices:
        return {"attention": ATTENTION, "weights": files.weight_types()}

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        path = files.path(setting["weights"])
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = max(work.prompt + work.depth + work.generate + 1, 512)
        options.n_threads = options.n_threads_batch = self.threads
        options.flash_attn_type = int(setting["attention"].startswith("flash"))
        if setting["attention"].endswith("q8_0"):
            options.type_k = options.type_v = llama_cpp.GGML_TYPE_Q8_0
        context = model and llama_cpp.llama_init_from_model(model, options)
        if not context:
            raise RuntimeError(f"llama.cpp could not open {path}")

        def feed(count: int) -> None:
            tokens = (llama_cpp.llama_token * count)(
                *random.choices(range(files.config["vocab_size"]), k=count)
            )
            if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, count)) != 0:
                raise RuntimeError(f"llama.cpp could not run {path}")

        try:
            feed(2)
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
            if work.generate:
                feed(max(work.depth, 1))
            counts = [work.prompt] if work.prompt else [1] * work.generate
            began = time.perf_counter()
            for count in counts:
                feed(count)
            return sum(counts) / (time.perf_counter() - began)
        finally:
            llama_cpp.llama_free(context)
            llama_cpp.llama_model_free(model)


class LlamaBench:
    """Any llama-bench program. Its --help says which flags it has."""

    def __init__(self, program: Path, threads: int) -> None:
        self.program = program
        self.threads = threads
        self.flags = output_of([program, "--help"]).replace(",", " ").split()

    def choices(self, files: GgufFiles) -> Choices:
        switches = {flag: ["1", "0"] for flag in ("-rtr", "-thp") if flag in self.flags}
        return {"attention": ATTENTION, "weights": files.weight_types()} | switches

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        kind, cache = setting["attention"].split(", ")
        command: list[str | int | Path] = [
            self.program,
            "-m",
            files.path(setting["weights"]),
            "-t",
            self.threads,
        ]
        command += ["-fa", int(kind == "flash"), "-ctk", cache, "-ctv", cache, "-r", 1, "-o", "json"]
        command += [word for flag, value in setting.items() if flag.startswith("-") for word in (flag, value)]
        if work.depth and "-gp" in self.flags:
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
