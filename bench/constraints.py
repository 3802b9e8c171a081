"""Times compiling and masking beside llguidance and xgrammar, on one thread, along the texts of constraints.json."""

import argparse
import importlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CASES = Path(__file__).with_suffix(".json")
RUNS = 5

Case = dict[str, Any]
Step = Callable[[int], bool]  # computes the mask, and then takes a token


def wide_case() -> Case:
    kinds: list[tuple[dict[str, Any], Any]] = [
        ({"type": "string"}, "a few words"),
        ({"type": "integer", "minimum": 0}, 42),
        ({"type": "string", "format": "date"}, "2024-02-28"),
        ({"enum": ["low", "high"]}, "low"),
        ({"type": "string", "pattern": "^[A-Z]{2}[0-9]{4}$"}, "AB1234"),
    ]
    fields = {f"field_{index}": kinds[index % len(kinds)] for index in range(100)}
    properties = {name: schema for name, (schema, _) in fields.items()}
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(fields),
        "additionalProperties": False,
    }
    text = json.dumps({name: value for name, (_, value) in fields.items()})
    return {"name": "100 properties", "schema": schema, "text": text}


def llguidance_peer(tokenizer: Any) -> Callable[[Case], Step]:
    library = importlib.import_module("llguidance")
    masks = importlib.import_module("llguidance.numpy")
    vocabulary = importlib.import_module("llguidance.hf").from_tokenizer(tokenizer)
    mask = masks.allocate_token_bitmask(1, vocabulary.vocab_size)

    def start(case: Case) -> Step:
        if "schema" in case:
            grammar = library.LLMatcher.grammar_from_json_schema(json.dumps(case["schema"]))
        elif "regex" in case:
            grammar = library.LLMatcher.grammar_from_regex(case["regex"])
        else:
            grammar = library.grammar_from("gbnf", case["grammar"])
        matcher = library.LLMatcher(vocabulary, grammar)

        def step(token: int) -> bool:
            masks.fill_next_token_bitmask(matcher, mask)
            return bool(matcher.consume_token(token))

        return step

    return start


def xgrammar_peer(tokenizer: Any) -> Callable[[Case], Step]:
    library = importlib.import_module("xgrammar")
    vocabulary = library.TokenizerInfo.from_huggingface(tokenizer)
    mask = library.allocate_token_bitmask(1, vocabulary.vocab_size)

    def start(case: Case) -> Step:
        compiler = library.GrammarCompiler(vocabulary, max_threads=1)
        if "schema" in case:
            grammar = compiler.compile_json_schema(json.dumps(case["schema"]))
        elif "regex" in case:
            grammar = compiler.compile_regex(case["regex"])
        else:
            grammar = compiler.compile_grammar(case["grammar"])
        matcher = library.GrammarMatcher(grammar)

        def step(token: int) -> bool:
            matcher.fill_next_token_bitmask(mask)
            return bool(matcher.accept_token(token))

        return step

    return start


def time_peer(start: Callable[[Case], Step], case: Case, tokens: list[int]) -> str:
    """Medians of up to RUNS runs, and of fewer if they are slow."""
    compiling: list[float] = []
    masking: list[float] = []
    while len(compiling) < RUNS and sum(compiling) + len(tokens) * sum(masking) < 1:
        began = time.perf_counter()
        step = start(case)
        compiled = time.perf_counter()
        if not all(step(token) for token in tokens):
            return "refuses the text"
        compiling.append(compiled - began)
        masking.append((time.perf_counter() - compiled) / len(tokens))
    return f"{1e3 * statistics.median(compiling):.2f}; {1e3 * statistics.median(masking):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a tokenizer.json")
    parser.add_argument("--end", default="<|end_of_text|>", help="its end token")
    parser.add_argument("--program", type=Path, default=Path("build/bench/bench_constraints"))
    arguments = parser.parse_args()
    cases = [*json.loads(CASES.read_text(encoding="utf-8")), wide_case()]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(cases, file)
        file.flush()
        own = json.loads(subprocess.check_output([arguments.program, file.name, arguments.tokenizer]))
    tokenizer = importlib.import_module("transformers").PreTrainedTokenizerFast(
        tokenizer_file=str(arguments.tokenizer), eos_token=arguments.end
    )
    peers = [llguidance_peer(tokenizer), xgrammar_peer(tokenizer)]
    print(
        f"{len(tokenizer):,} tokens; ms to compile, and for each token: Kinglet (top-k, whole mask), llguidance, xgrammar"
    )
    for case in cases:
        tokens = tokenizer.encode(case["text"], add_special_tokens=False)
        cells = ["{compile_ms:.2f}; {top_k_ms:.3f}, {whole_ms:.3f}".format(**own[case["name"]])]
        cells += [time_peer(peer, case, tokens) for peer in peers]
        print(f"| {case['name']} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
