"""Writes tests/data/instructions/verdicts.jsonl: what IFEval's own checks say of made-up replies.

It takes them from lm_eval, and leaves out the rule types that need NLTK's data or tell languages apart.
"""

import json
import random
from pathlib import Path
from typing import Any
from unittest import mock

with mock.patch("nltk.download"):
    from lm_eval.tasks.ifeval import utils

OUTPUT = Path(__file__).parents[1] / "data/instructions/verdicts.jsonl"
CASES_FOR_VERDICT = 6

COMMON = ["wren", "Wren", " ", " ", "\n", "\n\n", "*", ".", "é"]
AT_LEAST_TWO = {"relation": "at least", "frequency": 2}

# Each type's arguments, and the pieces that its replies are made of.
RULES: dict[str, tuple[dict[str, Any], list[str]]] = {
    "change_case:english_capital": ({}, ["OWL", "É", "7"]),
    "change_case:english_lowercase": ({}, ["owl", "É", "7"]),
    "combination:repeat_prompt": ({"prompt_to_repeat": "Été (1)? "}, ["été (1)?", "ÉTÉ (1)?", "Été 1"]),
    "combination:two_responses": ({}, ["******", "******", "***", "owl"]),
    "detectable_content:number_placeholders": ({"num_placeholders": 2}, ["[", "]", "[a]"]),
    "detectable_content:postscript": ({"postscript_marker": "P.S."}, ["P.S.", "p. s.", "P.S", "P."]),
    "detectable_format:constrained_response": (
        {},
        ["My answer is no", "My answer is maybe.", "my answer is yes."],
    ),
    "detectable_format:json_format": ({}, ["```json", "```", '{"a": [1]}', "7", "{"]),
    "detectable_format:multiple_sections": (
        {"section_spliter": "Day", "num_sections": 2},
        ["Day", "Day 1", "day 2", "3"],
    ),
    "detectable_format:number_bullet_lists": ({"num_bullets": 2}, ["\n* a", "\n - b", "**", "-"]),
    "detectable_format:number_highlighted_sections": ({"num_highlights": 2}, ["*a*", "**", "* *", "**b**"]),
    "detectable_format:title": ({}, ["<<", ">>", "<<", ">>", ">"]),
    "keywords:existence": ({"keywords": ["wren", "été"]}, ["ÉTÉ", "ete"]),
    "keywords:forbidden_words": ({"forbidden_words": ["wren", "owl"]}, ["OWL", "_", "-"]),
    "keywords:frequency": ({"keyword": "wren", **AT_LEAST_TWO}, ["WREN"]),
    "keywords:letter_frequency": ({"letter": "w", "let_relation": "less than", "let_frequency": 2}, ["W"]),
    "length_constraints:nth_paragraph_first_word": (
        {"first_word": "wren", "num_paragraphs": 2, "nth_paragraph": 2},
        ["\n\n", '"', "'", ",", "owl"],
    ),
    "length_constraints:number_paragraphs": ({"num_paragraphs": 2}, ["***", "\n***\n"]),
    "length_constraints:number_words": (
        {"relation": "less than", "num_words": 3},
        ["it's", "_", "7", "鳥", "—"],
    ),
    "punctuation:no_comma": ({}, [",", "\uff0c"]),
    "startend:end_checker": ({"end_phrase": "Any (more)?"}, ["any (more)?", "Any more", '"']),
    "startend:quotation": ({}, ['"', '"', '"', "\u201d"]),
}


def verdicts(kind: str, arguments: dict[str, Any], reply: str) -> tuple[bool, bool]:
    task = utils.InputExample(key=0, instruction_id_list=[kind], prompt="", kwargs=[arguments])
    with mock.patch("langdetect.detect", return_value="en"):
        strict = utils.test_instruction_following_strict(task, reply)
        loose = utils.test_instruction_following_loose(task, reply)
    return strict.follow_all_instructions, loose.follow_all_instructions


def main() -> None:
    chance = random.Random(1)
    lines = []
    for kind, (arguments, pieces) in RULES.items():
        groups: dict[tuple[bool, bool], set[str]] = {
            (True, True): set(),
            (False, True): set(),
            (False, False): set(),
        }
        for _ in range(3000):
            reply = "".join(chance.choices(COMMON + 2 * pieces, k=chance.randint(1, 9)))
            group = groups[verdicts(kind, arguments, reply)]
            if len(group) < CASES_FOR_VERDICT:
                group.add(reply)
        both, loosely, neither = (sorted(group) for group in groups.values())
        fields = {"type": kind, "arguments": arguments, "pass": both, "loose": loosely, "fail": neither}
        lines.append(json.dumps(fields, ensure_ascii=False) + "\n")
    OUTPUT.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
