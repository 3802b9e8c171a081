"""Writes the tables in tests/data/templates: what transformers renders for small templates and for chats.

A row is a line of fields parted by tabs, in which backslashes and control characters are written as \\xNN.
"""

import re
from pathlib import Path

from jinja2 import TemplateError, TemplateSyntaxError
from template_snippets import snippets
from transformers.utils.chat_template_utils import render_jinja_template

FOLDER = Path(__file__).parents[1] / "data/templates"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

Chat = list[tuple[str, str]]

CHATS: list[Chat] = [
    [("user", "Hello")],
    [("system", " Be brief.\n"), ("user", "  Grüß dich 😀\r\n"), ("assistant", "Well, \u3000")],
    [("user", "1 + 1?"), ("assistant", "<think>\nEasy.\n</think>\n\n2"), ("user", "{{ 2 + 2 }}?")],
    [("user", "Weather?"), ("assistant", "<think>Ask.</think>"), ("tool", '{"sky": "<|close|>"}')],
    [("user", "CONTINUE_FINAL_MESSAGE_TAG "), ("assistant", "")],
]


def render(source: str, chat: Chat, ending: str) -> list[str]:
    """Returns "ok" and the prompt, or "error" and nothing."""
    try:
        prompts, _ = render_jinja_template(
            [[{"role": role, "content": content} for role, content in chat]],
            chat_template=source,
            add_generation_prompt=ending == "ask",
            continue_final_message=ending == "continue",
            **SPECIAL_TOKENS,
        )
    except TemplateSyntaxError:
        raise  # a slip in a template would otherwise pass for an expected error
    except (TemplateError, ArithmeticError, TypeError, ValueError):
        return ["error", ""]
    return ["ok", prompts[0]]


def escape(field: str) -> str:
    return re.sub(r"[\\\x00-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", field)


def write_table(name: str, rows: list[list[str]]) -> None:
    lines = ["\t".join(map(escape, row)) + "\n" for row in rows]
    (FOLDER / name).write_text("".join(lines), encoding="utf-8")


def main() -> None:
    write_table("snippets.tsv", [[*render(source, [], "closed"), source] for source in snippets()])
    rows = [
        [*render(path.read_text(encoding="utf-8"), chat, ending), path.name, ending]
        + [field for message in chat for field in message]
        for path in sorted(FOLDER.glob("*.jinja"))
        for chat in CHATS
        for ending in ("ask", "continue", "closed")
    ]
    write_table("chats.tsv", rows)


if __name__ == "__main__":
    main()
