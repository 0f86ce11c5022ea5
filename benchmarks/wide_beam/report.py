"""The measurements as a table and a plot."""

from pathlib import Path

from benchmarks.wide_beam.measure import Measurement

CONTENDERS = ("agent-engine", "langgraph-tuned", "langgraph")

_COLUMNS = (
    "Branches",
    "Contender",
    "Calls/s",
    "Range",
    "Against tuned",
    "Wall / latency",
    "Peak MB",
    "CPU ms a call",
    "Other CPU",
    "Start-up s",
)


def _repeats(measurements: list[Measurement]) -> dict[tuple[int, str], list[Measurement]]:
    """Each size and contender's runs, slowest first."""
    groups: dict[tuple[int, str], list[Measurement]] = {}
    for each in measurements:
        groups.setdefault((each.branches, each.contender), []).append(each)
    return {key: sorted(runs, key=lambda run: run.calls_per_s) for key, runs in groups.items()}


def _median(runs: list[Measurement]) -> Measurement:
    return runs[(len(runs) - 1) // 2]


def table(measurements: list[Measurement]) -> str:
    """In Markdown: the median run, and the highest memory of any."""
    groups = _repeats(measurements)
    rows = [list(_COLUMNS)]
    for (branches, contender), runs in groups.items():
        run, tuned = _median(runs), groups.get((branches, "langgraph-tuned"))
        rows.append(
            [
                f"{branches:,}",
                contender,
                f"{run.calls_per_s:,.0f}",
                f"{runs[0].calls_per_s:,.0f} to {runs[-1].calls_per_s:,.0f}",
                f"{run.calls_per_s / _median(tuned).calls_per_s:.2f}x" if tuned else "",
                f"{run.wall_over_latency:.2f}",
                f"{max(each.peak_memory_mb for each in runs):,.0f}",
                f"{run.cpu_ms_per_call:.2f}",
                f"{run.other_cpu_ms_per_call:.2f}",
                f"{run.first_request_s:.1f}",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, row, widths, strict=False))} |" for row in rows)


def plot(measurements: list[Measurement], latency: float, path: Path) -> None:
    from matplotlib.figure import Figure

    groups = _repeats(measurements)
    sizes = sorted({each.branches for each in measurements})
    figure = Figure(figsize=(10, 4), layout="constrained")
    speed, memory = figure.subplots(1, 2)
    for offset, contender in enumerate(CONTENDERS):
        found = {
            index + (offset - 1) * 0.28: groups[size, contender]
            for index, size in enumerate(sizes)
            if (size, contender) in groups
        }
        for axes, heights in (
            (speed, [_median(runs).calls_per_s for runs in found.values()]),
            (memory, [max(run.peak_memory_mb for run in runs) for runs in found.values()]),
        ):
            if heights:
                bars = axes.bar(list(found), heights, 0.28, label=contender, color=f"C{offset}")
                axes.bar_label(bars, fmt="{:,.0f}", fontsize=8)
    for axes, title in ((speed, "Model calls a second"), (memory, "Peak memory, MB")):
        axes.set(title=title, xlabel="Branches")
        axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes])
        axes.spines[["top", "right"]].set_visible(False)
    speed.legend(frameon=False)
    figure.suptitle(f"A beam on a simulated model with {latency:g} s latency")
    figure.savefig(path, dpi=130)
