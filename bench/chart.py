"""Draws the main rows: one panel for each workload."""

from pathlib import Path

from matplotlib.figure import Figure
from report import cost, measured, value
from rows import FORMS, MAIN, NETTY
from sampling import Results, log

_COLUMNS = 3
_COLORS = {"compiled": "#0b6bcb", "interpreted": "#8fbdee", NETTY: "#d9a441"}
_PEER_COLOR = "#9aa0a6"


def draw(results: Results, path: Path) -> None:
    panels = measured(MAIN, results)
    if not panels:
        log("No chart: none of the main rows was measured")
        return
    lines = -(-len(panels) // _COLUMNS)
    chart = Figure(figsize=(12, 1.5 * lines + 0.4), layout="constrained")
    chart.suptitle("Cost of one operation (shorter is better)")
    for place, (row, found) in enumerate(panels, 1):
        names = [label.partition("+")[0] for label in found]
        costs = [value(found, label) or 0 for label in found]
        axes = chart.add_subplot(lines, _COLUMNS, place)
        bars = axes.barh(
            [f"tickwell, {name}" if name in FORMS else name for name in names],
            costs,
            color=[_COLORS.get(name, _PEER_COLOR) for name in names],
        )
        axes.bar_label(bars, [cost(found, label) for label in found], padding=3, fontsize=9)
        axes.set_title(f"{row.title} ({row.unit})", loc="left", fontsize=11, fontweight="bold")
        axes.set(xticks=[], xlim=(0, max(costs) * 1.25 or 1))
        axes.invert_yaxis()
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, dpi=100)
