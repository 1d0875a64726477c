"""A run's rates by size, as a picture."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from contenders import LIBRARIES, OURS
from floors import Timing
from matplotlib.figure import Figure
from PIL import Image
from workloads import WORKS

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#D55E00", "#999999", "#0072B2", "#56B4E9", "#009E73", "#CC79A7")
COLUMNS = 5


def draw(timings: Sequence[Timing], path: Path) -> None:
    """A panel for each work that has sizes, at each thread count."""
    sized = [t for t in timings if not WORKS[t.work].size]
    panels = list(dict.fromkeys((t.threads, t.work) for t in sized))
    rows = max(1, -(-len(panels) // COLUMNS))
    figure = Figure(figsize=(2.6 * COLUMNS, 2.3 * rows + 0.7), layout="constrained")
    grid = figure.subplots(rows, COLUMNS, sharex=True, sharey=True, squeeze=False)
    lines = {}
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    for axes, (threads, work) in zip(grid.flat, panels, strict=False):
        panel = sorted(t for t in sized if (t.threads, t.work) == (threads, work))
        for library, colour in zip(LIBRARIES.values(), COLOURS, strict=True):
            points = [t for t in panel if t.contender == library.title]
            if not points:
                continue
            sizes, rates = [t.size for t in points], [t.size / t.seconds / 1e9 for t in points]
            style = {"lw": 2.2, "zorder": 3} if library.title == OURS else {"lw": 1.2}
            [lines[library.title]] = axes.plot(sizes, rates, ".-", color=colour, **style)
            if library.title == OURS:
                most = [rate / (t.share or 1) for rate, t in zip(rates, points, strict=True)]
                [lines["copy ceiling"]] = axes.plot(sizes, most, "k:", lw=1.2)
        axes.set_xscale("log", base=2)
        axes.set_yscale("log")
        axes.set_xticks([1 << power for power in range(10, 27, 4)])
        axes.set_title(f"{work}, {threads} thread{'s' * (threads > 1)}", fontsize=11)
        axes.grid(color="#e8e8e8")
    figure.supxlabel("Elements")
    figure.supylabel("Elements per nanosecond (higher is faster)", fontsize=min(12, 6 + 2 * rows))
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=7, frameon=False)
    figure.savefig(path, dpi=100)
    # A palette makes the file a third of the size.
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        path, optimize=True
    )
