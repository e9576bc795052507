import matplotlib.pyplot as plt

from benchmarks.speed.throughput import VARIANTS, median

_OURS, _VARIANT, _PEER = "#1f6fb2", "#9cc3e4", "#9a9a9a"


def plot(runs, path):
    """Bars are medians, and dots are single runs."""
    names = sorted(runs, key=lambda name: (name in VARIANTS, -median(runs[name]).per_second))
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for row, name in enumerate(names):
        rate, rates = median(runs[name]).per_second, [each.per_second for each in runs[name]]
        axes.barh(
            row, rate, color=_OURS if name == "surprise-stream" else _VARIANT if name in VARIANTS else _PEER
        )
        axes.plot(rates, [row] * len(rates), ".", color="black", markersize=3)
        axes.annotate(f"{rate:,.0f}", (max(rates), row), (6, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), [f"ours, {name}" if name in VARIANTS else name for name in names])
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("episodes a second, one process (bars: median; dots: single runs)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
