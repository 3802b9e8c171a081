"""Caches each result in a JSON file, so that a long run can be stopped and resumed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


def kept_fields(path: Path, measure: Callable[[], object]) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(vars(measure())))
        partial.replace(path)
    return json.loads(path.read_text())
