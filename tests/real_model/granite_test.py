"""Runs build/kinglet on Granite 4.0 350M, which it downloads."""

import json
import os
import tempfile
import unittest
from pathlib import Path

from command import assert_greedy_replies, assert_learned_habit, kinglet, write_habit

MODEL = "ibm-granite/granite-4.0-350m"


class Granite(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        os.environ["KINGLET_CACHE"] = str(cls.folder)
        cls.packed = cls.folder / "granite.kinglet"
        (cls.packing,) = kinglet("pack", MODEL, "-o", cls.packed)

    def test_f32_gives_the_greedy_replies_of_transformers(self):
        assert_greedy_replies(self, MODEL, self.packed, "granite_greedy.json")

    # On the packer's held-out text. The license is no fair sample here: see docs/benchmarks.md.
    def test_the_default_file_stays_close_to_f32(self):
        self.assertLess(self.packing["packing_kl"], 0.06)

    def test_the_two_stage_head_changes_no_greedy_reply(self):
        self.assertTrue(kinglet("info", self.packed)[0]["two_stage_head"])
        question = [
            "chat",
            self.packed,
            "-p",
            "Describe Lisbon, in French.",
            "--temperature",
            "0",
            "--max-tokens",
            "80",
        ]
        # A penalty, however small, needs the whole head.
        self.assertEqual(
            kinglet(*question)[0]["ids"], kinglet(*question, "--presence-penalty", "1e-9")[0]["ids"]
        )

    def test_it_calls_a_tool_unforced(self):
        city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
        function = {"name": "get_weather", "description": "The current weather in a city", "parameters": city}
        tools = self.folder / "tools.json"
        tools.write_text(json.dumps([{"type": "function", "function": function}]))
        question = ["-p", "What is the weather in Lisbon?", "--temperature", "0"]
        (call,) = kinglet("chat", self.packed, "--tools", tools, *question)[0]["tool_calls"]
        self.assertEqual((call["name"], call["arguments"]), ("get_weather", {"city": "Lisbon"}))

    def test_an_adapter_learns_a_habit(self):
        data, adapter = self.folder / "habit.jsonl", self.folder / "habit.adapter"
        write_habit(data)
        kinglet("train", "lora", self.packed, "--data", data, "-o", adapter, "--steps", "20")
        assert_learned_habit(self, self.packed, adapter)


if __name__ == "__main__":
    unittest.main(verbosity=2)
