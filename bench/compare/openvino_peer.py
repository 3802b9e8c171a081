"""OpenVINO GenAI. It converts the GGUF file itself, and NNCF compresses the weights of that copy."""

import importlib.util
import logging
import shutil
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from gguf_files import GgufFiles
from runtimes import Choices, Setting, check_answer, reply_rate
from works import Work

# Checked before the imports, since they would start it.
if importlib.util.find_spec("openvino_telemetry"):
    raise RuntimeError("uninstall openvino-telemetry, which sends usage reports")

import nncf
import openvino
import openvino_genai

# NNCF's mode, and the columns that share a scale: -1 is a whole row.
WEIGHTS = {
    "int4 by row": ("int4_sym", -1),
    "int4 by 64": ("int4_sym", 64),
    "int4 by 128": ("int4_sym", 128),
    "int8": ("int8_asym", -1),
    "int8 symmetric": ("int8_sym", -1),
}
# The columns of an input that share an int8 scale. 0 keeps floats.
INPUTS = {"inputs by 64": 64, "inputs by 128": 128, "inputs by 32": 32, "float inputs": 0}
LOOKUPS = {"no lookup": 0, "lookup 1": 1, "lookup 3": 3, "lookup 7": 7}  # the most draft tokens


def float_folder(files: GgufFiles) -> Path:
    source = files.portable_path("F16")
    if not (source.parent / "openvino_model.xml").exists():
        openvino_genai.LLMPipeline(source, "CPU", enable_save_ov_model=True)
    return source.parent


def compressed_folder(files: GgufFiles, weights: str) -> Path:
    folder = files.folder / f"openvino {weights}"
    if not folder.exists():
        source = float_folder(files)
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        mode, group_size = WEIGHTS[weights]
        with redirect_stdout(sys.stderr):  # its progress bars
            model = nncf.compress_weights(
                openvino.Core().read_model(source / "openvino_model.xml"),
                mode=nncf.CompressWeightsMode(mode),
                group_size=group_size,
                all_layers=True if mode.startswith("int4") else None,  # the LM head too
            )
        openvino.save_model(model, partial / "openvino_model.xml")
        for tokenizer in source.glob("openvino_*tokenizer.*"):
            shutil.copy(tokenizer, partial)
        partial.rename(folder)
    return folder


class OpenVino:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        nncf.set_log_level(logging.ERROR)
        print(f"OpenVINO GenAI {openvino_genai.__version__}")

    def choices(self, work: Work, files: GgufFiles) -> Choices:
        has_bf16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        width = files.config["hidden_size"]
        weights = [name for name, (_, group) in WEIGHTS.items() if width % group == 0]
        speculation = {}
        if work.questions:
            weights.remove("int4 by row")  # its replies are a loop, which lookup would speed up
            speculation = {"speculation": list(LOOKUPS)}
        # Speculation is settled first, since passes of a few tokens prefer other kernels than those of one.
        return speculation | {
            "weights": weights,
            "inputs": [name for name, group in INPUTS.items() if group == 0 or width % group == 0],
            "precision": ["bf16", "f32"] if has_bf16 else ["f32"],
            "cache": ["u8", "f16"],
            "attention": ["PA", "SDPA"],
        }

    def tokens_per_s(self, work: Work, files: GgufFiles, setting: Setting) -> float:
        lookup = LOOKUPS[setting.get("speculation", "no lookup")]
        pipeline = self.open(files, setting, lookup > 0)

        def generate(prompt: list[int], count: int) -> tuple[list[int], float, float]:
            """The tokens, the seconds until the first, and the seconds after it."""
            config = openvino_genai.GenerationConfig(max_new_tokens=count, ignore_eos=not work.questions)
            config.set_eos_token_id(files.end)
            if lookup:
                config.num_assistant_tokens, config.max_ngram_size = lookup, 3
            began = time.perf_counter()
            result = pipeline.generate(openvino.Tensor(np.array([prompt])), config)
            seconds = time.perf_counter() - began
            first = result.perf_metrics.get_ttft().mean / 1e3
            return result.tokens[0], first, seconds - first

        # OpenVINO compiles for each new shape, so the warm-up has the timed run's, on other tokens.
        if work.prompt:
            generate(files.random_tokens(work.prompt), 1)
            return work.prompt / generate(files.random_tokens(work.prompt), 1)[1]
        generate(files.random_tokens(2) * 4, 16)
        if work.questions:
            check_answer(files, lambda prompt, count: files.text(generate(prompt, count)[0]))
            generate(files.chat_tokens(work.questions[-1]), work.generate // 2)  # for drafts of each length
            replies = [generate(files.chat_tokens(question), work.generate) for question in work.questions]
        else:
            replies = [generate(files.random_tokens(max(work.depth, 1)), work.generate + 1)]
        return reply_rate((len(tokens) - 1, seconds) for tokens, _, seconds in replies)

    def open(self, files: GgufFiles, setting: Setting, lookup: bool) -> Any:
        properties = {
            "INFERENCE_NUM_THREADS": self.threads,
            "INFERENCE_PRECISION_HINT": setting["precision"],
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": str(INPUTS[setting["inputs"]]),
            "KV_CACHE_PRECISION": setting["cache"],
        }
        # Prompt lookup exists only with paged attention.
        properties |= {"prompt_lookup": True} if lookup else {"ATTENTION_BACKEND": setting["attention"]}
        return openvino_genai.LLMPipeline(compressed_folder(files, setting["weights"]), "CPU", **properties)
