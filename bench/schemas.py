"""Constrained decoding: samples under varied schemas, validates with jsonschema, and times the masking."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema

SAMPLES = Path(__file__).parents[1] / "tests/data/schemas.json"


def verdict(reply: dict[str, Any], schema: dict[str, Any]) -> str:
    if reply["finish_reason"] == "length":
        return "at the token limit"
    try:
        jsonschema.validate(
            json.loads(reply["text"]),
            schema,
            jsonschema.Draft202012Validator,
            format_checker=jsonschema.FormatChecker(),
        )
    except (ValueError, jsonschema.ValidationError) as error:
        print(f"{reply['text']!r}: {error}", file=sys.stderr)
        return "invalid"
    return "valid"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--replies", type=int, default=500)
    parser.add_argument("--timed", type=int, default=60, help="how many of them to time")
    parser.add_argument("--program", type=Path, default=Path("build/kinglet"))
    arguments = parser.parse_args()
    samples = json.loads(SAMPLES.read_text(encoding="utf-8"))
    verdicts: Counter[str] = Counter()
    masked_seconds = free_seconds = 0.0
    steps = 0

    def chat(request: str, seed: int, tokens: int, *more: object) -> Any:
        words = [
            "chat",
            arguments.model,
            "-p",
            f"{request} Answer in JSON.",
            "--draft",
            "off",
            "--json",
            *more,
        ]
        words += ["--temperature", 1, "--seed", seed, "--max-tokens", tokens]
        return json.loads(subprocess.check_output([str(word) for word in (arguments.program, *words)]))

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "schema.json"
        for seed in range(arguments.replies):
            sample = samples[seed % len(samples)]
            file.write_text(json.dumps(sample["schema"]), encoding="utf-8")
            masked = chat(sample["request"], seed, 200, "--schema", file)
            verdicts[verdict(masked, sample["schema"])] += 1
            if seed >= arguments.timed:
                continue
            # The baseline, run right afterwards: as many steps without the schema.
            count = len(masked["ids"])
            free = chat(sample["request"], seed, count)
            if count > 1 and len(free["ids"]) > 1:
                steps += count - 1
                masked_seconds += (count - 1) / masked["decode_tokens_per_s"]
                free_seconds += (count - 1) / free["decode_tokens_per_s"]
    print(", ".join(f"{count} {name}" for name, count in verdicts.most_common()))
    print(
        f"{steps} steps of {1000 * free_seconds / steps:.2f} ms take {masked_seconds / free_seconds:.3f} times as long"
    )
    sys.exit(1 if verdicts["invalid"] else 0)


if __name__ == "__main__":
    main()
