"""Finds each peer's fastest setting for a work."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from gguf_files import GgufFiles
from runtimes import Choices, Runtime, Setting, describe, fastest_setting
from works import Work

ATTENTION_CHOICES = ("attention", "cache")


@dataclass
class Search:
    """Tries every choice on the work itself."""

    title: str
    runtime: Runtime
    skipped: Collection[str] = ()  # values, as a setting's description has them

    def choices(self, work: Work, files: GgufFiles) -> Choices:
        choices = {}
        for name, values in self.runtime.choices(work, files).items():
            choices[name] = [value for value in values if describe({name: value}) not in self.skipped]
            if not choices[name]:
                raise RuntimeError(f"--skip leaves {self.title} no value for {name}")
        return choices

    def best(self, work: Work, files: GgufFiles) -> Setting:
        return self.best_of(self.choices(work, files), work, files)

    def best_of(self, choices: Choices, work: Work, files: GgufFiles) -> Setting:
        return fastest_setting(self.title, choices, partial(self.runtime.tokens_per_s, work, files))


@dataclass
class StagedSearch(Search):
    """Tries every choice on a short context, and only those of attention again on a long one."""

    found: dict[Work, Setting] = field(default_factory=dict)

    def best(self, work: Work, files: GgufFiles) -> Setting:
        short = work.shortened()
        if short not in self.found:
            self.found[short] = super().best(short, files)
        if work == short:
            return self.found[short]
        choices = {name: [value] for name, value in self.found[short].items()}
        for name, values in self.choices(work, files).items():
            if name in ATTENTION_CHOICES:
                choices[name] += [value for value in values if value not in choices[name]]
        return self.best_of(choices, work, files)
