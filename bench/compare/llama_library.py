"""llama.cpp from the llama-cpp-python package, through its C interface: one call from Python a step."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from gguf_files import GgufFiles
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from runtimes import Choices, Setting, check_answer, reply_rate
from works import Work

# Attention is settled before the weights, since at depth a slow kind would hide their differences.
ATTENTION = ["flash, f16", "plain, f16", "flash, q8_0"]
LOOKUPS = {"no lookup": 0, "lookup 1": 1, "lookup 3": 3, "lookup 7": 7}  # the most draft tokens
QUIET = llama_cpp.llama_log_callback(lambda level, text, context: None)


class Sequence:
    def __init__(self, context: Any, batch: Any, vocabulary: int) -> None:
        self.context = context
        self.batch = batch
        self.vocabulary = vocabulary
        self.length = 0

    def feed(self, tokens: list[int], outputs: int = 1) -> None:
        """The last `outputs` tokens get logits."""
        batch = self.batch
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index] = token
            batch.pos[index] = self.length + index
            batch.n_seq_id[index] = 1
            batch.seq_id[index][0] = 0
            batch.logits[index] = index >= len(tokens) - outputs
        if llama_cpp.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama.cpp could not run a batch")
        self.length += len(tokens)

    def greedy(self, index: int) -> int:
        return int(self.logits(index).argmax())

    def logits(self, index: int) -> Any:
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self.context, index), (self.vocabulary,))

    def rewind(self, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), 0, length, -1)
        self.length = length


def reply(sequence: Sequence, prompt: list[int], most: int, end: int, lookup: int) -> tuple[list[int], float]:
    """A greedy reply, and the seconds after its first token. The package's prompt lookup drafts."""
    drafter = LlamaPromptLookupDecoding(max_ngram_size=3, num_pred_tokens=lookup)
    sequence.rewind(0)
    sequence.feed(prompt)
    tokens = [sequence.greedy(-1)]
    began = time.perf_counter()
    while len(tokens) < most and tokens[-1] != end:
        draft = drafter(np.array(prompt + tokens, np.intc)).tolist() if lookup else []
        draft = draft[: most - len(tokens) - 1]
        sequence.feed([tokens[-1], *draft], 1 + len(draft))
        for index, drafted in enumerate([*draft, None]):
            tokens.append(sequence.greedy(index))
            if tokens[-1] != drafted or drafted == end:
                break
        sequence.rewind(len(prompt) + len(tokens) - 1)
    return tokens, time.perf_counter() - began


class LlamaLibrary:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        llama_cpp.llama_log_set(QUIET, ctypes.c_void_p())
        llama_cpp.llama_backend_init()
        print(f"llama-cpp-python {llama_cpp.__version__}: {llama_cpp.llama_print_system_info().decode()}")

    def choices(self, work: Work, files: GgufFiles) -> Choices:
        speculation = {"speculation": list(LOOKUPS)} if work.questions else {}
        return {"attention": ATTENTION, "weights": files.weight_types()} | speculation

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        prompts = [files.chat_tokens(question) for question in work.questions]
        length = max([work.prompt + work.depth, *map(len, prompts)]) + work.generate + 1
        with self.open(files, setting, length) as sequence:
            sequence.feed(files.random_tokens(2))
            sequence.rewind(0)
            if prompts:
                lookup = LOOKUPS[setting["speculation"]]
                check_answer(
                    files,
                    lambda prompt, most: files.text(reply(sequence, prompt, most, files.end, lookup)[0]),
                )
                replies = [reply(sequence, prompt, work.generate, files.end, lookup) for prompt in prompts]
                return reply_rate((len(tokens) - 1, seconds) for tokens, seconds in replies)
            if work.generate:
                sequence.feed(files.random_tokens(max(work.depth, 1)))
            steps = [
                files.random_tokens(count)
                for count in ([work.prompt] if work.prompt else [1] * work.generate)
            ]
            began = time.perf_counter()
            for tokens in steps:
                sequence.feed(tokens)
            return sum(map(len, steps)) / (time.perf_counter() - began)

    @contextmanager
    def open(self, files: GgufFiles, setting: Setting, length: int) -> Iterator[Sequence]:
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = max(length, 512)
        options.flash_attn_type = int(setting["attention"].startswith("flash"))
        if setting["attention"].endswith("q8_0"):
            options.type_k = options.type_v = llama_cpp.GGML_TYPE_Q8_0
        with self.open_file(files.path(setting["weights"]), options) as (context, batch):
            yield Sequence(context, batch, files.config["vocab_size"])

    @contextmanager
    def open_file(self, path: Path, options: Any) -> Iterator[tuple[Any, Any]]:
        """Gives a context and a batch."""
        options.n_threads = options.n_threads_batch = self.threads
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        context = model and llama_cpp.llama_init_from_model(model, options)
        if not context:
            llama_cpp.llama_model_free(model)
            raise RuntimeError(f"llama.cpp could not open {path}")
        batch = llama_cpp.llama_batch_init(options.n_batch, 0, 1)
        try:
            yield context, batch
        finally:
            llama_cpp.llama_batch_free(batch)
            llama_cpp.llama_free(context)
            llama_cpp.llama_model_free(model)
