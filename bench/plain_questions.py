"""Counts a chat model's right answers, and its apologies, on 20 plain questions.

The questions and their keywords are model-written. Each is asked in a new chat, with default sampling.
"""

import argparse
import json
import subprocess
from pathlib import Path

# A reply is right if it contains one of the keywords, in any letter case.
QUESTIONS = {
    "What is the capital of Portugal?": ["lisbon"],
    "What is the capital of Canada?": ["ottawa"],
    "Which planet is closest to the Sun?": ["mercury"],
    "Who wrote Pride and Prejudice?": ["austen"],
    "What is the chemical symbol for gold?": ["au.", "au ", '"au"', "**au**", "au,"],
    "How many legs does a spider have?": ["eight", "8"],
    "What is the largest ocean?": ["pacific"],
    "In which year did the Second World War end?": ["1945"],
    "What language is spoken in Brazil?": ["portuguese"],
    "Who painted the Mona Lisa?": ["vinci"],
    "What is 12 times 12?": ["144"],
    "Which gas do plants take in from the air?": ["carbon dioxide", "co2"],
    "What is the currency of Japan?": ["yen"],
    "How many days does a leap year have?": ["366"],
    "What is the tallest mountain on Earth?": ["everest"],
    "On which continent is Kenya?": ["africa"],
    "What do bees make?": ["honey"],
    "At what Celsius temperature does water boil?": ["100"],
    "Which organ pumps blood?": ["heart"],
    "What color do blue and yellow paint make?": ["green"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[1] / "build/kinglet")
    arguments = parser.parse_args()
    for model in arguments.models:
        right = apologies = 0
        for seed in range(arguments.seeds):
            for question, keywords in QUESTIONS.items():
                flags = ["-p", question, "--seed", str(seed), "--max-tokens", "64", "--json"]
                command = [arguments.program, "chat", model, *flags]
                text = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))["text"].lower()
                right += any(keyword in text + " " for keyword in keywords)
                apologies += "sorry" in text
        print(f"{model}: {right} right and {apologies} apologies, of {arguments.seeds * len(QUESTIONS)}")


if __name__ == "__main__":
    main()
