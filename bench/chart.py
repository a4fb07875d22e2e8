"""Draws the benchmark's results: one panel for each workload."""

from pathlib import Path

from matplotlib.figure import Figure
from run import JVM, figure

_LEFT_OUT = ("APScheduler", "threading.Timer")  # they would flatten every other bar
_OURS = {"compiled": "#0b6bcb", "compiled+spin": "#0b6bcb", "interpreted": "#8fbdee"}


def draw(panels: dict[tuple[str, str], dict[str, dict[str, float]]], path: Path) -> None:
    rows = -(-len(panels) // 2)
    chart = Figure(figsize=(10, 1.9 * rows + 0.4), layout="constrained")
    chart.suptitle("Cost of one operation (shorter is better)")
    for place, ((title, unit), results) in enumerate(panels.items(), 1):
        costs = {name: r["value"] for name, r in results.items() if name not in _LEFT_OUT}
        axes = chart.add_subplot(rows, 2, place)
        bars = axes.barh(
            [f"tickwell, {name}" if name in _OURS else name for name in costs],
            list(costs.values()),
            color=[_OURS.get(name, "#d9a441" if name in JVM else "#9aa0a6") for name in costs],
        )
        axes.bar_label(bars, [figure(cost) for cost in costs.values()], padding=3, fontsize=9)
        axes.set_title(f"{title}, {unit}", loc="left", fontsize=11, fontweight="bold")
        axes.set(xticks=[], xlim=(0, max(costs.values()) * 1.2))
        axes.invert_yaxis()
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, dpi=110)
