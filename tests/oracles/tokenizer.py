"""Writes tests/data/tokenizer: small tokenizers in each family's style, and the ids that tokenizers gives."""

import json
from pathlib import Path
from typing import Any

from check_token_ids import expected_ids, random_text
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split

OUTPUT = Path(__file__).parents[1] / "data/tokenizer"
MARK = "\u2581"

TEXTS = [
    "",
    " ",
    "The kinglet weighs 6 grams, and it's awake all winter.",
    "She'LL say they're THERE'S; we'd've gone, I'm sure it'\u017fo 'tis.",
    "In 2031 they counted 1234567 nests, 3.14% more: \u0663\u0664\u00b2\u2167 x9y.",
    "one  two   three\t\tfour \n five\r\n\r\n  six  \n\n  ",
    "if (ready) {\n    sing();\n}\n\n// ====== done ======\n",
    "a\u180e\u180eb \u180e c\x85\x85d\xa0\xa0e\u3000\u3000f\x1c\x1cg\u200b\u200bh",
    "\ufeffcaf\u00e9 cafe\u0301 a\u0301\u0323 \u212b \u0958 \u0344 <\u0338",
    "\u1100\u1161\u11a8 \uac00\u11a8 \uac00\u11a7 \uac01\u11a8",
    "a\u07fd\u0323 a\U00010efd\u0301 \U00011935\U00011930 \U00011938",
    "x\U00031350y x\ua7cby 1\U00011f50 x\U00011de0y",
    "\u5c0f\u9e1f\u5728\u5531\u6b4c\u3002 \u043f\u0442\u0438\u0446\u0430 \U0001f600\U0001f426",
    "th\x04e\x04\x06 \0 b\U00040000rd",
    "<|im_start|>user\nHello there<|im_end|>\n<|im_start|>assistant\n<think>",
    "<|im_end|><|im_end|> <|im_end <|im_<|im_end|>|>",
    "<|begin_of_text|>The kinglet<|eot_id|>",
    "a  <left>  b  <right>  c \u2003<both>\n <both> <right> <left>\t\t d",
    "wren wrens _wren wren\u0301 (wren) 1wren \u24b6wren wren",
    "<a><ab><abc><a n\u00e9e ne\u0301e",
    " firecrest firecrests",
    "a" * 70 + " " * 40 + "=" * 33,
]


def word_pattern(number: str) -> Regex:
    return Regex(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + number
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def bytes_only() -> ByteLevel:
    return ByteLevel(add_prefix_space=False, use_regex=False)


def train() -> dict[str, Any]:
    """Trains on uncut text: merges then cross the words' edges, so a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = bytes_only()
    trainer = trainers.BpeTrainer(vocab_size=720, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    pairs = [text[at : at + 2] for text in TEXTS for at in range(len(text))]
    tokenizer.train_from_iterator(TEXTS + pairs, trainer)
    model: dict[str, Any] = json.loads(tokenizer.to_str())["model"]
    return model


def start(trained: dict[str, Any], extra: list[str], lacking: str = "", **options: Any) -> Tokenizer:
    """`extra` joins the vocabulary without merges; `lacking` spells the bytes that leave it."""
    kept = [t for t in trained["vocab"] if not set(t) & set(lacking)]
    vocabulary = {token: index for index, token in enumerate(extra + kept)}
    merges = [(a, b) for a, b in trained["merges"] if a + b in vocabulary]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, **options))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def smollm2(trained: dict[str, Any]) -> Tokenizer:
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = start(trained, special, lacking="\u0104\u0106\u00f1")
    tokenizer.add_special_tokens(special)
    tokenizer.pre_tokenizer = Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)])
    return tokenizer


def gpt2(trained: dict[str, Any]) -> Tokenizer:
    tokenizer = start(trained, [], continuing_subword_prefix="", end_of_word_suffix="")
    tokenizer.add_special_tokens([AddedToken("<|endoftext|>", normalized=True)])
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def llama3(trained: dict[str, Any]) -> Tokenizer:
    bos = "<|begin_of_text|>"
    tokenizer = start(trained, ["\u0120firecrest"], ignore_merges=True)
    tokenizer.add_special_tokens([bos, "<|eot_id|>"])
    split = Split(word_pattern(r"\p{N}{1,3}"), "isolated")
    tokenizer.pre_tokenizer = Sequence([split, bytes_only()])
    template = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def qwen2(trained: dict[str, Any]) -> Tokenizer:
    tokenizer = start(trained, [])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    split = Split(word_pattern(r"\p{N}"), "isolated")
    tokenizer.pre_tokenizer = Sequence([split, bytes_only()])
    return tokenizer


def rare_options(trained: dict[str, Any]) -> Tokenizer:
    """All that the four families leave unused."""
    tokenizer = start(trained, ["<unk>"], lacking="\u0104\u0106", unk_token="<unk>", fuse_unk=True)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()])
    tokenizer.add_special_tokens(
        [
            AddedToken("<left>", lstrip=True),
            AddedToken("<right>", rstrip=True),
            AddedToken("<both>", lstrip=True, rstrip=True),
            AddedToken("<e\u0301>", normalized=True),
        ]
    )
    tokenizer.add_tokens(
        [
            AddedToken("wren", single_word=True),
            AddedToken("\t\t", normalized=False),
            *["<a", "<ab>", "<abc>", "ne\u0301e"],
        ]
    )
    tokenizer.pre_tokenizer = Sequence(
        [
            Split(".", "removed"),
            Split(Regex(r"[^;]+"), "removed", invert=True),
            Split(Regex(r"\p{Lu}\P{Lu}|\d\D|[\p{P}\p{S}]{2,}"), "isolated"),
            Digits(individual_digits=False),
            ByteLevel(add_prefix_space=True),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <left>", special_tokens=[("<left>", tokenizer.token_to_id("<left>"))]
    )
    return tokenizer


def pieces(byte_fallback: bool = True) -> Tokenizer:
    """Characters and their merges, as SentencePiece has them. Rare characters are left out."""
    learner = Tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(vocab_size=400, limit_alphabet=60, show_progress=False)
    learner.train_from_iterator([text.replace(" ", MARK) for text in TEXTS * 2], trainer)
    trained = json.loads(learner.to_str())["model"]
    special = ["<unk>", "<s>", "</s>"]
    lone_bytes = [f"<0x{byte:02X}>" for byte in range(256 if byte_fallback else 0)]
    vocabulary = {token: index for index, token in enumerate(special + lone_bytes + list(trained["vocab"]))}
    merges = [(a, b) for a, b in trained["merges"]]
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback)
    )
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def undo_marks(*last: decoders.Decoder) -> decoders.Decoder:
    return decoders.Sequence([decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), *last])


def gemma(_: dict[str, Any]) -> Tokenizer:
    tokenizer = pieces()
    tokenizer.normalizer = normalizers.Replace(" ", MARK)
    tokenizer.pre_tokenizer = Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("\n\n", MARK * 2, "<ab>")])
    tokenizer.decoder = undo_marks()
    return tokenizer


def llama2(_: dict[str, Any]) -> Tokenizer:
    tokenizer = pieces()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    tokenizer.add_special_tokens(["<|im_start|>", AddedToken("<|im_end|>", normalized=True), "<left>"])
    tokenizer.decoder = undo_marks(decoders.Strip(" ", 1, 0))
    return tokenizer


def metaspace(_: dict[str, Any]) -> Tokenizer:
    tokenizer = pieces()
    tokenizer.pre_tokenizer = Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<left>"])
    tokenizer.decoder = undo_marks(decoders.Strip(" ", 1, 0))
    return tokenizer


def old_metaspace(_: dict[str, Any]) -> Tokenizer:
    tokenizer = pieces(byte_fallback=False)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = Sequence([Digits(individual_digits=True), Metaspace()])
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


def write(name: str, value: Any) -> None:
    text = json.dumps(value, separators=(",", ":"))
    (OUTPUT / f"{name}.json").write_text(text + "\n")


def main() -> None:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    trained = train()
    added = ["<|im_end|>", "<|eot_id|>", "<left>", "<right>", "<both>", "wren"]
    texts = TEXTS + [random_text(seed, 60, added) for seed in range(12)]
    texts += ["The cat", f"{MARK}a{MARK}{MARK} b {MARK}", "a<s> b</s>c <|im_end|> <0x41>"]
    ids = {}
    for build in (smollm2, gpt2, llama3, qwen2, rare_options, gemma, llama2, metaspace, old_metaspace):
        document = json.loads(build(trained).to_str())
        if build in (smollm2, gpt2):  # as older versions of tokenizers wrote them
            merges = document["model"]["merges"]
            document["model"]["merges"] = [" ".join(pair) for pair in merges]
        if build is gpt2:
            del document["model"]["type"], document["pre_tokenizer"]["use_regex"]
        write(build.__name__, document)
        tokenizer = Tokenizer.from_str(json.dumps(document))
        ids[build.__name__] = [expected_ids(tokenizer, text) for text in texts]
    write("golden", {"texts": texts, "ids": ids})


if __name__ == "__main__":
    main()
