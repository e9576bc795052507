"""`surprise` beside its peers on the same embeddings: `python -m benchmarks.quality [DIR...]`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from river.anomaly import HalfSpaceTrees
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from stream.cli.figures import print_figures
from stream.cli.terminal import print_table
from stream.engine.core import Engine
from stream.engine.evaluation.figures import Figures, figures_of, mean_of
from stream.engine.evaluation.plot import save_plot
from stream.engine.evaluation.trial import LabelledSet, check_folder, read_set, run_trial
from stream.errors import SurpriseError
from stream.events.episode import AcceptedEpisode
from stream.scoring.arrays import Floats
from stream.settings import load_settings

DATA = Path("../shared/data")
SETS = ("clinc", "tiage", "meld", "tau_calls", "whowhen", "bgl", "locomo")
FEEDBACK = 100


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
    "IsolationForest": isolation_forest,
    "HalfSpaceTrees": half_space_trees,
}


def vectors_of(episodes: Sequence[AcceptedEpisode]) -> Floats:
    return np.array([np.frombuffer(each.embedding or b"", "<f4") for each in episodes])


def peer_aurocs(data: LabelledSet) -> dict[str, float]:
    history, test = ([each for each in part if each.embedding] for part in (data.history, data.test))
    labels = np.array([data.label_of(each) for each in test], dtype=float)
    known = ~np.isnan(labels)
    return {
        name: roc_auc_score(labels[known], peer(vectors_of(history), vectors_of(test))[known])
        for name, peer in PEERS.items()
    }


def compare(folders: Sequence[Path], plot: Path | None) -> None:
    settings = load_settings()
    engine = Engine(settings)
    aurocs: dict[str, list[float]] = {}
    figures: dict[int, list[Figures]] = {0: [], FEEDBACK: []}
    curves = {}
    for folder in folders:
        data = read_set(engine, folder)
        judged, labels = run_trial(engine, data, settings.training_days)
        found = {"the formula": roc_auc_score(labels, [each.novelty_score for each in judged])}
        found |= peer_aurocs(data)
        for count, name in ((0, "surprise"), (FEEDBACK, f"+ {FEEDBACK} labels")):
            if count:
                judged, labels = run_trial(engine, data.with_feedback(count), settings.training_days)
            curves[folder.name] = np.array([each.surprise for each in judged]), labels
            figures[count].append(figures_of(folder.name, *curves[folder.name]))
            found[name] = figures[count][-1].auroc
        for name, value in found.items():
            aurocs.setdefault(name, []).append(value)

    columns = np.array(list(aurocs.values())).T
    names = [*(folder.name for folder in folders), "mean"]
    rows = zip(names, [*columns, columns.mean(axis=0)], strict=True)
    table = [[name, *(f"{value:.3f}" for value in row)] for name, row in rows]
    print_table(["set", *aurocs], table, f"AUROC, {engine.embedder.model}")
    for count, sets in figures.items():
        print_figures([*sets, mean_of(sets)], f"surprise with {count} labels")
    if plot:
        save_plot(curves, f"With {FEEDBACK} labels", plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[DATA / name for name in SETS])
    parser.add_argument("--plot", type=Path, help="where to save the curves with labels")
    arguments = parser.parse_args()
    try:
        for folder in arguments.folders:
            check_folder(folder)
        with threadpool_limits(1):
            compare(arguments.folders, arguments.plot)
    except SurpriseError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
