"""LoRA in Kinglet against PEFT in float32, or a table of ranks and placements. See docs/benchmarks.md.

It trains on the first nine tenths of a text, and scores the last tenth.
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

CONTEXT = 512
TABLE = [("attention", rank) for rank in ("1", "2", "4", "auto", "16", "32")]
TABLE += [(placement, "4") for placement in ("q_proj,v_proj", "mlp", "all")]


class Kinglet:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments = arguments
        self.model = folder / "model.kinglet"
        self.train = folder / "train.txt"
        self.test = folder / "test.txt"
        text = arguments.text.read_text(encoding="utf-8")
        self.train.write_text(text[: len(text) * 9 // 10], encoding="utf-8")
        self.test.write_text(text[len(text) * 9 // 10 :], encoding="utf-8")
        self.run("pack", arguments.model, "--bits", "4", "-o", self.model)

    def run(self, *words: object) -> Any:
        command = [self.arguments.build / "kinglet", *words, "--json"]
        return json.loads(subprocess.check_output([str(word) for word in command]))

    def loss(self, adapter: Path | None = None) -> float:
        words = ["--text", self.test, "--context", CONTEXT, "--windows", self.arguments.windows]
        scored = self.run(
            "eval", "perplexity", self.model, *words, *(["--adapter", adapter] if adapter else [])
        )
        return math.log(scored["perplexity"])


class Peft:
    """The same shape, optimizer and weight averaging as Kinglet's defaults."""

    def __init__(self, name: str) -> None:
        import peft  # only the comparison needs these
        import torch
        import transformers

        self.torch = torch
        torch.manual_seed(1)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        config = peft.LoraConfig(r=4, lora_alpha=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
        base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.model = peft.get_peft_model(base, config)
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.average = [weight.detach().clone() for weight in self.weights]
        self.optimiser = torch.optim.Adam(self.weights, lr=2e-3, betas=(0.9, 0.99), fused=True)
        self.steps = 0

    def losses(self, tokens: list[int], targets: list[int]) -> Any:
        logits = self.model(input_ids=self.torch.tensor([tokens]), use_cache=False).logits[0]
        return self.torch.nn.functional.cross_entropy(logits, self.torch.tensor(targets), reduction="none")

    def step(self, tokens: list[int], targets: list[int]) -> float:
        began = time.perf_counter()
        self.optimiser.zero_grad()
        self.losses(tokens, targets).mean().backward()
        self.torch.nn.utils.clip_grad_norm_(self.weights, 1)
        self.optimiser.step()
        seconds = time.perf_counter() - began
        self.steps += 1
        for average, weight in zip(self.average, self.weights, strict=True):
            average.lerp_(weight.detach(), 8 / (7 + self.steps))
        return seconds

    def loss(self, text: str, windows: int) -> float:
        """The loss with the averaged weights, on the tokens that `kinglet eval perplexity` scores."""
        tokens = self.tokenizer(text, verbose=False).input_ids
        cut = [tokens[first : first + CONTEXT] for first in range(0, len(tokens) - CONTEXT + 1, CONTEXT)]
        with self.torch.no_grad():
            for average, weight in zip(self.average, self.weights, strict=True):
                weight.copy_(average)
            means = [self.losses(w[:-1], w[1:])[CONTEXT // 2 :].mean().item() for w in cut[:windows]]
        return float(statistics.mean(means))


def compare(kinglet: Kinglet, arguments: argparse.Namespace, folder: Path) -> None:
    peft = Peft(arguments.model)
    test = kinglet.test.read_text(encoding="utf-8")
    base, float_base = kinglet.loss(), peft.loss(test, arguments.windows)
    command = [
        arguments.build / "bench/bench_training",
        kinglet.model,
        kinglet.train,
        folder / "own",
        arguments.kernels,
    ]
    times = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as own:
        assert own.stdin is not None and own.stdout is not None
        for _ in range(arguments.steps):
            time.sleep(0.3)  # until PyTorch's threads have stopped spinning
            print(file=own.stdin, flush=True)
            step = json.loads(own.stdout.readline())
            times.append((step["seconds"], peft.step(step["tokens"], step["targets"])))
    ours, theirs = (CONTEXT / statistics.median(side) for side in zip(*times, strict=True))
    print(f"Tokens a second: Kinglet {ours:.0f}, PEFT {theirs:.0f}, ratio {ours / theirs:.2f}", flush=True)

    tuned, float_tuned = kinglet.loss(folder / "own"), peft.loss(test, arguments.windows)
    print(f"Loss: Kinglet {base:.4f} to {tuned:.4f}, PEFT {float_base:.4f} to {float_tuned:.4f}")
    gain = float_base - float_tuned
    print(
        f"Share of PEFT's gain: {(base - tuned) / gain:.1%}; from PEFT's start, {(float_base - tuned) / gain:.1%}"
    )

    peft.model.save_pretrained(folder / "peft")
    kinglet.run("convert-adapter", kinglet.model, "--adapter", folder / "peft", "-o", folder / "rounded")
    kept = (base - kinglet.loss(folder / "rounded")) / (base - kinglet.loss(folder / "peft"))
    print(f"Share of its gain that PEFT's adapter keeps in int8: {kept:.2%}")


def tabulate(kinglet: Kinglet, arguments: argparse.Namespace, folder: Path) -> None:
    base = kinglet.loss()
    print("| Placement | Rank | MB | Gain |\n|---|---|---|---|")
    for placement, rank in TABLE:
        options = ["--placement", placement, "--rank", rank, "--steps", arguments.steps]
        trained = kinglet.run(
            "train", "lora", kinglet.model, "--data", kinglet.train, "-o", folder / "own", *options
        )
        gain = base - kinglet.loss(folder / "own")
        print(f"| `{placement}` | {rank} | {trained['bytes'] / 1e6:.2f} | {gain:.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["compare", "tabulate"], help="compare needs torch and peft")
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--windows", type=int, default=32, help="of the last tenth, to score")
    parser.add_argument("--kernels", default="", help="for compare's training (default: the best here)")
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = compare if arguments.work == "compare" else tabulate
        work(Kinglet(arguments, Path(name)), arguments, Path(name))


if __name__ == "__main__":
    main()
