"""The `evaluate` command, with tables that fit 80 columns, and ROC and precision-recall curves."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from msgspec.structs import astuple, replace
from rich.table import Table
from sklearn.metrics import precision_recall_curve, roc_curve

from stream.arrays import Flags, Floats
from stream.errors import SurpriseError
from stream.library import evaluation
from stream.schema.outputs import KEY_MOMENT
from stream.scoring.engine import Engine
from stream.settings import Settings
from stream.terminal import out, plain, print_lines, print_table, progress_bar, tell

# The header and the format of each of a set's figures.
_COLUMNS = {
    "episodes": ("labels", ","),
    "positives": ("share\ntrue", ".0%"),
    "auroc": ("AUROC", ".3f"),
    "average_precision": ("avg.\nprec.", ".3f"),
    "precision": ("prec.\nat 0.7", ".0%"),
    "recall": ("recall\nat 0.7", ".0%"),
    "top_ten": ("prec.\ntop 10", ".0%"),
    "flagged": ("flagged", ".1%"),
    "routine_flagged": ("routine\nflagged", ".1%"),
    "kept": ("true\nkept", ".0%"),
}
_GATE_HEADERS = "wrong\nupdates", "needed,\nskipped", "updates\nmissed", "idle,\nkept", "all\nkept"


def evaluate(
    settings: Settings,
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Each has train.jsonl, test.jsonl and labels.jsonl."),
    ],
    measure: Annotated[
        str, typer.Option(metavar="NAME", help="What to rank by: a signal, memory_worth or novelty_score.")
    ] = "surprise",
    budget: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Report the positives among this top share.")
    ] = 0.25,
    feedback: Annotated[
        int, typer.Option(min=0, metavar="N", help="Train with the first N test labels; judge on the rest.")
    ] = 0,
    keep_trace: Annotated[
        bool, typer.Option("--keep-trace", help="Keep `trace`, which often gives the label away.")
    ] = False,
    plot: Annotated[Path, typer.Option(help="Where to save the curves.")] = Path("evaluation.png"),
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines instead of a table.")] = False,
) -> None:
    """It trains on each set's history, and then scores the set."""
    score_of = evaluation.measure_named(measure)
    check_plot_name(plot)
    for folder in folders:
        evaluation.check_folder(folder)
    names = [folder.resolve().name for folder in folders]
    named = dict(zip(names if len(set(names)) == len(names) else map(str, folders), folders, strict=True))
    engine, results, rows, errors, estimates = Engine(settings), {}, [], [], []
    with progress_bar() as progress:
        for name, folder in progress.track(named.items(), description="Evaluating"):
            data = evaluation.read_set(engine, folder, keep_trace=keep_trace).with_feedback(feedback)
            baselines = evaluation.train_set(engine, data, settings.training_days)
            judged = evaluation.score_set(engine, data, baselines)
            ranked, labels = evaluation.surprise_labels(judged)
            if ranked:
                results[name] = np.array(list(map(score_of, ranked))), labels
                rows.append(evaluation.figures_of(name, *results[name], budget))
            if ranked and measure == "surprise":
                rows[-1] = replace(rows[-1], estimated_precision=evaluation.estimated_precision(baselines))
                estimates += [(name, each.calibration.estimate) for each in baselines.values()]
            if actions := [
                (it.memory_action, label.memory_action) for it, label in judged if label.memory_action
            ]:
                errors.append(evaluation.gate_errors(name, *zip(*actions, strict=True)))

    title = f"{measure} with {feedback} labels" if feedback else f"{measure} without labels"
    rows += [evaluation.mean_of(rows)] if len(rows) > 1 else []
    if as_json:
        print_lines([*rows, *errors])
    else:
        if rows:
            print_figures(rows, f"{title}, keeping the top {budget:.0%}")
        if errors:
            print_gate_errors(errors)
        for name, estimate in estimates:
            if estimate:
                tell(f"{name}, as training estimated it: {estimate}")
    if results:
        save_plot(results, title, plot)
        tell(f"Saved the curves to {plot}.")


def print_figures(rows: Iterable[evaluation.Figures], title: str) -> None:
    table = Table(title=plain(title, "bold"), title_justify="left", box=None, padding=(0, 1, 0, 0))
    table.add_column("set", overflow="fold")
    for header, _ in _COLUMNS.values():
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        cells = (_shown(getattr(row, field), form) for field, (_, form) in _COLUMNS.items())
        table.add_row(plain(row.name), *cells)
    out.print(table)


def print_gate_errors(rows: Iterable[evaluation.GateErrors]) -> None:
    shown = [[row.name, f"{row.episodes:,}", *(_shown(it, ".0%") for it in astuple(row)[2:])] for row in rows]
    print_table(["set", "labels", *_GATE_HEADERS], shown, "The memory gate's errors, the costliest first")


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def check_plot_name(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise SurpriseError(f"cannot draw a plot as {path.name}; end its name in .png, .svg or .pdf")


def save_plot(sets: Mapping[str, tuple[Floats, Flags]], title: str, path: Path) -> None:
    """Plot `sets`, which maps names to scores and labels. A set without both labels has no curve."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    roc, precise = figure.subplots(1, 2)
    roc.plot([0, 1], [0, 1], color="0.75", linestyle=":")
    curves = {}
    for name, (scores, labels) in sets.items():
        if labels.all() or not labels.any():
            continue
        (curves[name],) = roc.plot(*roc_curve(labels, scores)[:2])
        colour, flagged = curves[name].get_color(), scores >= KEY_MOMENT
        precision, recall, _ = precision_recall_curve(labels, scores)
        precise.plot(recall[:-1], precision[:-1], color=colour)
        if flagged.any():
            roc.plot(flagged[~labels].mean(), flagged[labels].mean(), "o", color=colour)
            precise.plot(flagged[labels].mean(), labels[flagged].mean(), "o", color=colour)
    roc.set(xlabel="share of routine episodes flagged", ylabel="recall")
    precise.set(xlabel="recall", ylabel="precision", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for text in figure.legend(curves.values(), curves, loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    figure.suptitle(f"{title}; dots mark a score of {KEY_MOMENT}")
    figure.savefig(path, dpi=100)
