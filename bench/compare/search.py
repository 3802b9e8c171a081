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
    """Tries every choice on a shortened work, and then those that may differ on the work itself."""

    found: dict[tuple[Work, str], Setting] = field(default_factory=dict)

    def best(self, work: Work, files: GgufFiles) -> Setting:
        choices = self.runtime.choices(work, files)
        short = work.shortened()
        shared = {name: values for name, values in choices.items() if name != "speculation"}
        if (key := (short, str(shared))) not in self.found:
            self.found[key] = fastest_setting(
                self.title, shared, partial(self.runtime.tokens_per_s, short, files)
            )
        if work == short:
            return self.found[key]
        own = {name: choices[name] for name in work.own_choices() if name in choices}
        return fastest_setting(
            self.title, own, partial(self.runtime.tokens_per_s, work, files), self.found[key]
        )
