"""The results as a Markdown table and as a plot."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from matplotlib import pyplot


@dataclass
class Row:
    name: str
    rates: dict[str, list[float]]  # by runtime, Kinglet first; one for each round
    settings: dict[str, str]

    def ratios(self, peer: str) -> list[float]:
        """Within each round, since the machine's speed drifts between rounds."""
        return [ours / theirs for ours, theirs in zip(self.rates["Kinglet"], self.rates[peer], strict=True)]


def table(rows: list[Row]) -> str:
    peers = list(rows[0].rates)[1:]
    lines = [
        ["Work", "Kinglet", *(title for peer in peers for title in (peer, "Ratio (range)", "Its setting"))]
    ]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        cells = [row.name, f"{statistics.median(row.rates['Kinglet']):.1f}"]
        for peer in peers:
            ratios = row.ratios(peer)
            spread = f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
            cells += [f"{statistics.median(row.rates[peer]):.1f}", spread, row.settings[peer]]
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def plot(rows: list[Row], title: str, path: Path) -> None:
    peers = list(rows[0].rates)[1:]
    figure, axes = pyplot.subplots(figsize=(8, 1.2 + 0.3 * len(rows) * len(peers)), layout="constrained")
    height = 0.8 / len(peers)
    for index, peer in enumerate(peers):
        places = [place - 0.4 + (index + 0.5) * height for place in range(len(rows))]
        bars = axes.barh(places, [statistics.median(row.ratios(peer)) for row in rows], height, label=peer)
        axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set(title=title, xlabel="Kinglet's speed over the peer's")
    figure.legend(loc="outside lower center", ncols=len(peers))
    figure.savefig(path)
