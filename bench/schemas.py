"""Constrained decoding: samples under varied schemas, and validates with jsonschema."""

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
    if reply["finish_reason"] != "stop":
        return f"unfinished ({reply['finish_reason']})"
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
    parser.add_argument("--program", type=Path, default=Path("build/kinglet"))
    arguments = parser.parse_args()
    samples = json.loads(SAMPLES.read_text(encoding="utf-8"))
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "schema.json"
        for seed in range(arguments.replies):
            sample = samples[seed % len(samples)]
            file.write_text(json.dumps(sample["schema"]), encoding="utf-8")
            words = [arguments.program, "chat", arguments.model, "-p", f"{sample['request']} Answer in JSON."]
            words += [
                "--schema",
                file,
                "--json",
                "--temperature",
                "1",
                "--seed",
                str(seed),
                "--max-tokens",
                "200",
            ]
            # An unfinished reply is printed too, with a status of 1.
            outcome = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            if not outcome.stdout:
                sys.exit(outcome.stderr.decode())
            verdicts[verdict(json.loads(outcome.stdout), sample["schema"])] += 1
    print(", ".join(f"{count} {name}" for name, count in verdicts.most_common()))
    sys.exit(1 if verdicts["invalid"] else 0)


if __name__ == "__main__":
    main()
