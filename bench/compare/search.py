"""Finds each peer's fastest setting for a work."""

from dataclasses import dataclass, field
from functools import partial

from gguf_files import GgufFiles
from runtimes import Runtime, Setting, fastest_setting
from works import Work


@dataclass
class Search:
    """Tries every choice on the work itself."""

    title: str
    runtime: Runtime

    def best(self, work: Work, files: GgufFiles) -> Setting:
        speed = partial(self.runtime.tokens_per_s, work, files)
        return fastest_setting(self.title, self.runtime.choices(work, files), speed)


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
        start = self.found[short]
        choices = {
            name: values if name in ("attention", "cache") else [start[name]]
            for name, values in self.runtime.choices(work, files).items()
        }
        return fastest_setting(self.title, choices, partial(self.runtime.tokens_per_s, work, files), start)
