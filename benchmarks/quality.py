"""`surprise` beside its peers on the same embeddings: `python -m benchmarks.quality [DIR...]`."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import pi, sqrt
from pathlib import Path
from statistics import fmean

import msgspec
import numpy as np
from river.anomaly import HalfSpaceTrees
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.public_sets import DATA
from stream.arrays import Floats
from stream.cli.evaluate import print_figures, save_plot
from stream.errors import SurpriseError
from stream.library.evaluation import (
    Figures,
    LabelledSet,
    check_folder,
    figures_of,
    mean_of,
    read_set,
    run_trial,
    score_set,
    surprise_labels,
    train_set,
)
from stream.schema.episode import AcceptedEpisode
from stream.schema.feedback import Judgement, label_key
from stream.schema.outputs import Scored
from stream.scoring.engine import Engine
from stream.settings import load_settings
from stream.terminal import print_table

SETS = ("clinc", "tiage", "meld", "tau_calls", "whowhen", "bgl", "locomo")
# No choice about labels or their threshold was made on these. Some signals were designed on them.
LEFT_OUT = ("agentrx_web", "decode_pairs", "realtalk", "repair_loops", "tau_results", "xdaily_de")
FEEDBACK = 100
STRETCHES = 4


def nearest_neighbours(history: Floats, test: Floats) -> Floats:
    return NearestNeighbors(n_neighbors=5, metric="cosine").fit(history).kneighbors(test)[0].mean(axis=1)


def isolation_forest(history: Floats, test: Floats) -> Floats:
    return -IsolationForest(random_state=0).fit(history).score_samples(test)


def half_space_trees(history: Floats, test: Floats) -> Floats:
    """It goes on learning through the test, as it is meant to. It wants features from 0 to 1."""
    low, span = history.min(axis=0), np.ptp(history, axis=0) + 1e-9
    trees, scores = HalfSpaceTrees(window_size=min(250, len(history) // 2), seed=0), []
    for vector in np.clip((np.vstack([history, test]) - low) / span, 0, 1).tolist():
        features = dict(enumerate(vector))
        scores.append(trees.score_one(features))
        trees.learn_one(features)
    return np.array(scores[len(history) :])


PEERS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "kNN (5)": nearest_neighbours,
    "iForest": isolation_forest,
    "HS-Trees": half_space_trees,
}


def vectors_of(episodes: Sequence[AcceptedEpisode]) -> Floats:
    return np.array([np.frombuffer(each.embedding or b"", "<f4") for each in episodes])


def peer_aurocs(data: LabelledSet) -> dict[str, float]:
    history, test = ([each for each in part if each.embedding] for part in (data.history, data.test))
    labels = np.array([(label := data.label_of(each)) and label.surprising for each in test], dtype=float)
    known = ~np.isnan(labels)
    return {
        name: roc_auc_score(labels[known], peer(vectors_of(history), vectors_of(test))[known])
        for name, peer in PEERS.items()
    }


def surprises_of(judged: Sequence[Scored]) -> Floats:
    return np.array([each.surprise for each in judged])


def unlabelled_history(data: LabelledSet) -> LabelledSet:
    return replace(
        data, history=[msgspec.structs.replace(it, id=f"unlabelled/{it.id}") for it in data.history]
    )


def coin_labels(data: LabelledSet) -> LabelledSet:
    """The labels of history are tossed; those of the test stay."""
    tosses = np.random.default_rng(0)
    labels = {tenant: dict(known) for tenant, known in data.labels.items()}
    for each in data.history:
        if data.label_of(each) is not None:
            labels[each.tenant][label_key(each)] = Judgement(bool(tosses.integers(2)))
    return replace(data, labels=labels)


def without_text(data: LabelledSet) -> LabelledSet:
    history, test = (
        [msgspec.structs.replace(each, content=None, valence=None) for each in part]
        for part in (data.history, data.test)
    )
    return replace(data, history=history, test=test)


CONDITIONS: dict[str, Callable[[LabelledSet], LabelledSet]] = {
    "no baseline": lambda data: replace(data, history=[]),
    "50 episodes of history": lambda data: replace(data, history=data.history[-50:]),
    "vectors without text": without_text,
    "30 labels": lambda data: data.with_feedback(30),
    "100 more episodes, unlabelled": lambda data: unlabelled_history(data.with_feedback(FEEDBACK)),
    "100 labels by coin toss": lambda data: coin_labels(data.with_feedback(FEEDBACK)),
}


def print_conditions(engine: Engine, sets: Sequence[LabelledSet], training_days: int) -> None:
    rows = []
    for name, change in CONDITIONS.items():
        trials = [run_trial(engine, change(data), training_days) for data in sets]
        mean = mean_of([figures_of("", surprises_of(judged), labels) for judged, labels in trials])
        rows.append([name, f"{mean.auroc:.3f}", f"{mean.routine_flagged:.1%}"])
    print_table(["with", "mean AUROC", "routine flagged"], rows, "surprise on less")


def stretches(data: LabelledSet) -> Iterator[LabelledSet]:
    """Take the labels from evenly spaced parts of the test, since its first may be unlike the rest."""
    ends = [0, *(end for end, each in enumerate(data.test, 1) if data.label_of(each) is not None)]
    for first in np.linspace(0, len(ends) - 1 - FEEDBACK, STRETCHES, dtype=int).tolist():
        start, end = ends[first], ends[first + FEEDBACK]
        history, test = data.history + data.test[start:end], data.test[:start] + data.test[end:]
        yield replace(data, history=history, test=test)


def judge_estimate(engine: Engine, data: LabelledSet, training_days: int) -> dict[str, float | None]:
    """Compare the first tenant's estimate with what its key moments turn out to be."""
    baselines = train_set(engine, data, training_days)
    judged, labels = surprise_labels(score_set(engine, data, baselines))
    found, count = figures_of("", surprises_of(judged), labels), sum(each.key_moment for each in judged)
    said, right = next(iter(baselines.values())).calibration.estimate, found.precision
    row = {"recall": found.recall, "precision": right, "has estimate": float(said is not None)}
    if said is None or right is None:
        return row
    return row | {
        "estimate": said.precision,
        "error": abs(said.precision - right),
        # A perfect estimate would be about this far off, as the key moments are few.
        "by chance": sqrt(2 / pi * right * (1 - right) / count),
        "in interval": float(said.low <= right <= said.high),
    }


def print_estimates(engine: Engine, sets: Sequence[LabelledSet], training_days: int) -> None:
    columns = "recall", "precision", "estimate", "error", "by chance", "in interval", "has estimate"

    def means(rows: Sequence[dict[str, float | None]]) -> dict[str, float | None]:
        known = {name: [value for row in rows if (value := row.get(name)) is not None] for name in columns}
        return {name: fmean(values) if values else None for name, values in known.items()}

    rows = [means([judge_estimate(engine, it, training_days) for it in stretches(data)]) for data in sets]
    names = [*(data.folder.name for data in sets), "mean"]
    table = [
        [name, *("" if value is None else f"{value:.0%}" for value in row.values())]
        for name, row in zip(names, [*rows, means(rows)], strict=True)
    ]
    print_table(["set", *columns], table, f"key moments, over {STRETCHES} stretches of {FEEDBACK} labels")


def compare(folders: Sequence[Path], plot: Path | None, quick: bool) -> None:
    settings = load_settings()
    engine = Engine(settings)
    aurocs: dict[str, list[float]] = {}
    figures: dict[int, list[Figures]] = {0: [], FEEDBACK: []}
    curves = {}
    labelled_sets = [read_set(engine, folder) for folder in folders]
    for folder, data in zip(folders, labelled_sets, strict=True):
        judged, labels = run_trial(engine, data, settings.training_days)
        found = {"formula": roc_auc_score(labels, [each.novelty_score for each in judged])}
        found |= {} if quick else peer_aurocs(data)
        figures[0].append(figures_of(folder.name, surprises_of(judged), labels))
        judged, labels = run_trial(engine, data.with_feedback(FEEDBACK), settings.training_days)
        curves[folder.name] = surprises_of(judged), labels
        figures[FEEDBACK].append(figures_of(folder.name, *curves[folder.name]))
        found |= {"surprise": figures[0][-1].auroc, f"+ {FEEDBACK} labels": figures[FEEDBACK][-1].auroc}
        for name, value in found.items():
            aurocs.setdefault(name, []).append(value)

    columns = np.array(list(aurocs.values())).T
    names = [*(folder.name for folder in folders), "mean"]
    rows = zip(names, [*columns, columns.mean(axis=0)], strict=True)
    table = [[name, *(f"{value:.3f}" for value in row)] for name, row in rows]
    print_table(["set", *aurocs], table, f"AUROC, {engine.embedder.model}")
    for count, sets in figures.items():
        print_figures([*sets, mean_of(sets)], f"surprise with {count} labels")
    print_estimates(engine, labelled_sets, settings.training_days)
    if not quick:
        print_conditions(engine, labelled_sets, settings.training_days)
    if plot:
        save_plot(curves, f"With {FEEDBACK} labels", plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="unset is the public sets")
    parser.add_argument("--plot", type=Path, help="where to save the curves with labels")
    parser.add_argument("--quick", action="store_true", help="leave out the peers and the harder conditions")
    arguments = parser.parse_args()
    folders = arguments.folders or [DATA / name for name in SETS]
    left_out = [] if arguments.folders else [DATA / name for name in LEFT_OUT]
    try:
        for folder in folders + left_out:
            check_folder(folder)
        with threadpool_limits(1):
            compare(folders, arguments.plot, arguments.quick)
            if left_out:
                print("The sets that were left out of tuning:")
                compare(left_out, None, quick=True)
    except SurpriseError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
