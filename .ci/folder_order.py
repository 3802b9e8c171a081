"""Checks that each folder includes only from itself and from the folders in the rows above it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/kinglet"

# Folders that share a row may not include each other.
ROWS = [
    [PUBLIC],
    ["kernels"],
    ["src/base"],
    ["src/tensor"],
    ["src/format"],
    ["src/text"],
    ["src/graph"],
    ["src/models"],
    ["src/cache", "src/adapter", "src/speculative", "src/vocabulary"],
    ["src/runtime"],
    ["src/device"],
    ["src/train"],
    ["src/quantize"],
    ["src/bindings"],
    ["src/tools"],
    ["tests", "bench", "examples"],
]
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}

# These may use fewer of the folders above them.
RESTRICTED: dict[str, list[str]] = {"kernels": [], "examples": [PUBLIC]}
STANDARD_LIBRARY_ONLY = {PUBLIC, "examples"}

SUFFIXES = {".h", ".hpp", ".inc", ".c", ".cc", ".cpp"}
SEARCH_PATH = ["include", "src", ".", "tests"]
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')
STANDARD_HEADER = re.compile(r"[a-z_0-9]+|(std[a-z]+|string)\.h")


def folder_of(root: Path, file: Path) -> str | None:
    return next((folder for folder in ROW_OF if file.is_relative_to(root / folder)), None)


def resolve(root: Path, file: Path, opening: str, name: str) -> Path | None:
    """The project's file that an include means, or None for one from outside."""
    beside = [file.parent] if opening == '"' else []
    candidates = (base / name for base in beside + [root / base for base in SEARCH_PATH])
    return next((path.resolve() for path in candidates if path.is_file() and path.suffix), None)


def may_include(folder: str, other: str) -> bool:
    if folder == other:
        return True
    return other in RESTRICTED[folder] if folder in RESTRICTED else ROW_OF[other] < ROW_OF[folder]


def check_file(root: Path, file: Path) -> Iterator[str]:
    shown = file.relative_to(root)
    folder = folder_of(root, file)
    if folder is None:
        yield f"{shown}: its folder has no row in .ci/folder_order.py"
        return
    for number, line in enumerate(file.read_text(encoding="utf-8").split("\n"), 1):
        match = INCLUDE.match(line)
        if match is None:
            continue
        opening, name = match.groups()
        included = resolve(root, file, opening, name)
        if included is None:
            if folder in STANDARD_LIBRARY_ONLY and not STANDARD_HEADER.fullmatch(name):
                yield f"{shown}:{number}: {name} is neither a public header nor a standard one"
        elif (other := folder_of(root, included)) is None or not may_include(folder, other):
            yield f"{shown}:{number}: {folder} may not include {name}"


def check_tree(root: Path) -> list[str]:
    root = root.resolve()
    tops = sorted({folder.split("/")[0] for folder in ROW_OF})
    files = [file for top in tops for file in sorted((root / top).rglob("*")) if file.suffix in SUFFIXES]
    if not files:
        return [f"{root} has no sources"]
    return [problem for file in files for problem in check_file(root, file)]


if __name__ == "__main__":
    problems = check_tree(Path(__file__).parent.parent)
    print("\n".join(problems) or "folder order: no findings")
    sys.exit(1 if problems else 0)
