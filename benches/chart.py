"""Draws speed-ups as bars on a logarithmic axis, one panel for each board."""

from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

# Speed-ups by API, and then by case.
Panel = dict[str, dict[str, float]]

TITLES = {
    "allocate": "One node, allocated window",
    "create": "One node, caller's memory",
    "tcp": "Two nodes, loopback TCP",
    "crowded": "8 ranks on one node",
}
COLOURS = ("#1b6ca8", "#e8912d")
# Longer bars are cut here; their labels give the value.
LONGEST = 24


def draw(panels: dict[str, Panel], path: Path) -> None:
    rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "transom"})
    figure = Figure(figsize=(2.6 * len(panels) + 1, 5.2), layout="constrained")
    cases = list({case: 0 for panel in panels.values() for row in panel.values() for case in row})
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (name, panel) in zip(row, panels.items(), strict=True):
        for index, (api, speed_ups) in enumerate(panel.items()):
            places = [cases.index(case) + 0.4 * index - 0.2 for case in speed_ups]
            lengths = [min(value, LONGEST) - 1 for value in speed_ups.values()]
            bars = axes.barh(places, lengths, 0.38, left=1, color=COLOURS[index], label=api)
            labels = [f"{value:.{int(value < 10)}f}" for value in speed_ups.values()]
            axes.bar_label(bars, labels, padding=2, fontsize=6.5)
        axes.set(title=TITLES[name], xscale="log", xlim=(0.25, 2 * LONGEST))
        axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
        axes.minorticks_off()
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_yticks(range(len(cases)), cases)
    row[0].set_ylim(len(cases) - 0.4, -0.6)
    row[-1].legend(loc="upper right", frameon=False)
    figure.supxlabel("Speed-up over the best of Open MPI, MPICH and Intel MPI in each case")
    figure.savefig(path)
