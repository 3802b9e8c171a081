"""Shows that the folder-order check fails when it should, and only then."""

import tempfile
import unittest
from pathlib import Path

from folder_order import ROW_OF, check_tree


def problems(file: str, include: str) -> list[str]:
    """Checks a tree that has an a.h in every folder, and `file` with this one include."""
    contents = {f"{folder}/a.h": "" for folder in ROW_OF} | {file: f"#pragma once\n#  include {include}\n"}
    with tempfile.TemporaryDirectory() as root:
        for name, text in contents.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return check_tree(Path(root))


class FolderOrderTest(unittest.TestCase):
    def test_allows_its_own_folder_and_those_above(self) -> None:
        for file, include in [
            ("src/text/jinja/b.cpp", '"text/a.h"'),
            ("src/text/b.cpp", '"base/a.h"'),
            ("src/tensor/b.cpp", '"kernels/a.h"'),
            ("src/base/b.cpp", "<fmt/core.h>"),
            ("kernels/neon/b.cpp", "<arm_neon.h>"),
            ("include/kinglet/b.h", "<string_view>"),
            ("include/kinglet/b.h", '"kinglet/a.h"'),
            ("examples/b.cpp", "<kinglet/a.h>"),
            ("tests/base/b.cpp", '"tools/a.h"'),
        ]:
            with self.subTest(file=file, include=include):
                self.assertEqual(problems(file, include), [])

    def test_refuses_everything_else(self) -> None:
        for file, include in [
            ("src/base/b.cpp", '"tensor/a.h"'),
            ("src/base/b.cpp", "<tensor/a.h>"),
            ("src/base/b.cpp", '"../tensor/a.h"'),
            ("src/base/b.cpp", '"src/tensor/a.h"'),
            ("src/tools/b.cpp", '"tests/a.h"'),
            ("src/train/b.cpp", '"tools/a.h"'),
            ("src/cache/b.h", '"adapter/a.h"'),
            ("src/speculative/b.h", '"cache/a.h"'),
            ("kernels/neon/b.cpp", '"kinglet/a.h"'),
            ("kernels/b.h", '"base/a.h"'),
            ("include/kinglet/b.h", '"base/a.h"'),
            ("include/kinglet/b.h", "<fmt/core.h>"),
            ("include/kinglet/b.h", "<unistd.h>"),
            ("examples/b.cpp", '"runtime/a.h"'),
        ]:
            with self.subTest(file=file, include=include):
                (problem,) = problems(file, include)
                self.assertIn(f"{file}:2: ", problem)

    def test_refuses_a_folder_without_a_row(self) -> None:
        (problem,) = problems("src/misc/b.cpp", "<vector>")
        self.assertIn("has no row", problem)

    def test_refuses_an_empty_tree(self) -> None:
        with tempfile.TemporaryDirectory() as root:
            self.assertEqual(len(check_tree(Path(root))), 1)


if __name__ == "__main__":
    unittest.main()
