"""Draws the peers' cycles relative to ours as SVG, in colours for light and for dark pages."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.report.cells import DEFAULTS, MARGIN, Cell
from benchmarks.suites import group_of

_INK = "#768390"
_BEST = "#2f81f7"
_MARKS = {"MLIR": ("#8c959f", "s"), "Triton": ("#e08a1e", "^"), "CUB, rocPRIM": ("#3fa66a", "D")}
_TICKS = (0.5, 1, 2, 4, 8, 16)
_STYLE = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    **dict.fromkeys((f"axes.spines.{side}" for side in ("top", "right", "left")), False),
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "chart",  # The same figures give the same file.
}


def draw(cells: list[Cell], path: Path) -> None:
    """A panel for each chip and metric. A workload has a bar for the best peer, and marks."""
    chips = list(dict.fromkeys(cell.chip for cell in cells))
    workloads = list(dict.fromkeys(cell.workload for cell in cells))
    groups = [group_of(workload) for workload in workloads]
    views = [(chip, metric) for chip in chips for metric in ("throughput", "latency")]
    with rc_context(_STYLE):
        figure = Figure(figsize=(10, 1.3 + 0.19 * len(workloads)), layout="constrained")
        panels = figure.subplots(1, len(views), sharex=True, sharey=True, squeeze=False)[0]
        for panel, (chip, metric) in zip(panels, views, strict=True):
            rows = {workloads.index(cell.workload): cell for cell in cells if cell.chip == chip}
            best = {row: ratio for row, cell in rows.items() if (ratio := cell.ratio(metric))}
            lengths = [ratio - 1 for ratio in best.values()]
            panel.barh(list(best), lengths, left=1, height=0.6, color=_BEST, label="Best peer")
            for title, names in DEFAULTS.items():
                ratios = [cell.ratio(metric, names) or float("nan") for cell in rows.values()]
                colour, marker = _MARKS[title]
                panel.plot(ratios, list(rows), marker, color=colour, markersize=3.5, label=title)
            panel.axvspan(1 / MARGIN, MARGIN, color=_INK, alpha=0.2, linewidth=0)
            for row in (i for i in range(1, len(groups)) if groups[i] != groups[i - 1]):
                panel.axhline(row - 0.5, color=_INK, linewidth=0.4)
            panel.set_title(f"{chip}: {metric}", loc="left", fontweight="bold")
            panel.set_xscale("log", base=2)
            panel.set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
            panel.set_yticks(range(len(workloads)), [workload.name for workload in workloads])
            panel.set_ylim(len(workloads) - 0.5, -0.5)
            panel.tick_params(axis="y", length=0)
        figure.suptitle("A peer's modelled cycles divided by ours: right of 1, we are faster")
        key = panels[0].get_legend_handles_labels()
        figure.legend(*key, loc="outside lower center", ncols=len(key[0]), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
