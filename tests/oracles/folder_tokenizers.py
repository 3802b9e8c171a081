"""Writes tests/data/tokenizer/folders.json: AutoTokenizer's ids where other files add to tokenizer.json."""

import json
import shutil
import tempfile
from pathlib import Path

from transformers import AutoTokenizer

DATA = Path(__file__).parent.parent / "data"
TEXTS = [
    "<a>the <b> cat<c>",
    "the <|im_end|> end <think> of it",
    "other mother, the<pad>",
    "<b><a> <extra> <img>!",
]


def token(content, **flags):
    return {"content": content, "lstrip": False, "rstrip": False, "single_word": False} | flags


SPECIAL = {"special": True, "normalized": False}
FOLDERS = {
    "listed only in the decoder": {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "1000": token("<c>", special=False, normalized=True),
                "723": token("<b>", lstrip=True, **SPECIAL),
                "722": token("<a>", **SPECIAL),
            }
        }
    },
    "flagged differently": {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "353": token("<|im_end|>", lstrip=True, rstrip=True, **SPECIAL),
                "721": token("<think>", rstrip=True, **SPECIAL),
            }
        }
    },
    "already in the vocabulary": {
        "tokenizer_config.json": {"added_tokens_decoder": {"5": token("the", special=False)}}
    },
    "named only as special tokens": {
        "tokenizer_config.json": {
            "additional_special_tokens": ["<b>", "<a>"],
            "image_token": "<img>",
            "pad_token": "<pad>",
            "bos_token": {"__type": "AddedToken"} | token("<c>", lstrip=True, **SPECIAL),
        }
    },
    "as transformers 5 lists them": {"tokenizer_config.json": {"extra_special_tokens": ["<extra>", "<a>"]}},
    "named extras": {"tokenizer_config.json": {"extra_special_tokens": {"image_token": "<img>"}}},
    "a character as the padding": {"tokenizer_config.json": {"pad_token": "!"}},
    "older files": {
        "tokenizer_config.json": {},
        "added_tokens.json": {"<b>": 723, "<a>": 722, "<think>": 721},
        "special_tokens_map.json": {
            "additional_special_tokens": ["<a>", "<extra>"],
            "pad_token": token("<pad>", normalized=False),
        },
    },
    "older files beside a decoder": {
        "tokenizer_config.json": {"added_tokens_decoder": {"722": token("<b>", **SPECIAL)}},
        "added_tokens.json": {"<a>": 722},
        "special_tokens_map.json": {"pad_token": "<pad>"},
    },
}


def ids_for(files):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(DATA / "tokenizer/qwen2.json", folder / "tokenizer.json")
        for file, fields in files.items():
            own_class = {"tokenizer_class": "PreTrainedTokenizerFast"} if "config" in file else {}
            (folder / file).write_text(json.dumps(fields | own_class))
        tokenizer = AutoTokenizer.from_pretrained(folder)
        return [tokenizer.encode(text) for text in TEXTS]


def main():
    folders = {name: {"files": files, "ids": ids_for(files)} for name, files in FOLDERS.items()}
    (DATA / "tokenizer/folders.json").write_text(json.dumps({"texts": TEXTS, "folders": folders}) + "\n")


if __name__ == "__main__":
    main()
