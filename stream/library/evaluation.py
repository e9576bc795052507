"""A labelled set, run as `train` and `score` would, and the figures that compare scores with labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import fmean

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace
from sklearn.metrics import average_precision_score, roc_auc_score

from stream.arrays import Flags, Floats
from stream.errors import RejectedError, SurpriseError
from stream.ingest.files import read_records
from stream.library.intake import BATCH_SIZE, take_in
from stream.library.labels import LabelMatcher, decode_labels
from stream.library.spool import Spool
from stream.library.training import train_spool
from stream.schema.episode import AcceptedEpisode
from stream.schema.feedback import Judgement, Labels, label_key
from stream.schema.outputs import KEY_MOMENT, MemoryAction, Scored
from stream.schema.sections import States
from stream.scoring.baseline import Baseline
from stream.scoring.engine import Engine
from stream.scoring.signals import SIGNALS
from stream.scoring.vector_checks import check_vectors

_FIELDS = "surprise", "memory_worth", "novelty_score"


def measure_named(name: str) -> Callable[[Scored], float]:
    """Find a field, or a signal by its name with or without `signals.` before it."""
    if name in _FIELDS:
        return attrgetter(name)
    signals, signal = [each.name for each in SIGNALS], name.removeprefix("signals.")
    if signal not in signals:
        raise SurpriseError(
            f"There is no measure {name!r}. Choose a field ({', '.join(_FIELDS)}) "
            f"or a signal ({', '.join(signals)})."
        )
    return lambda scored: scored.signals[signal]


DEFAULT_BUDGET = 0.25

_TOP = 10


class Figures(Struct, frozen=True):
    """One set's metrics. All but the first two are shares, or None if they are undefined."""

    name: str
    episodes: int
    positives: float | None
    auroc: float | None
    average_precision: float | None
    precision: float | None
    recall: float | None
    top_ten: float | None
    flagged: float | None
    routine_flagged: float | None
    kept: float | None  # of the positives, where only the budget's share of episodes is kept
    estimated_precision: float | None = None  # what training expected `precision` to be


class GateErrors(Struct, frozen=True):
    """The memory gate's errors on one set, the costliest first. Each is a share, or None if undefined."""

    name: str
    episodes: int
    wrong_updates: float | None  # of the updates made
    needed_skipped: float | None  # of the episodes labelled `add` or `update`
    updates_missed: float | None  # of those labelled `update`
    idle_kept: float | None  # of those labelled `skip`
    all_kept: float | None


def gate_errors(name: str, given: Sequence[MemoryAction], right: Sequence[MemoryAction]) -> GateErrors:
    actions, labels = np.array(given), np.array(right)
    return GateErrors(
        name=name,
        episodes=len(labels),
        wrong_updates=_share(labels[actions == "update"] != "update"),
        needed_skipped=_share(actions[labels != "skip"] == "skip"),
        updates_missed=_share(actions[labels == "update"] != "update"),
        idle_kept=_share(actions[labels == "skip"] != "skip"),
        all_kept=_share(actions != "skip"),
    )


def figures_of(name: str, scores: Floats, labels: Flags, budget: float = DEFAULT_BUDGET) -> Figures:
    flagged, both = scores >= KEY_MOMENT, labels.any() and not labels.all()
    return Figures(
        name=name,
        episodes=len(labels),
        positives=_share(labels),
        auroc=float(roc_auc_score(labels, scores)) if both else None,
        average_precision=float(average_precision_score(labels, scores)) if both else None,
        precision=_share(labels[flagged]),
        recall=_share(flagged[labels]),
        top_ten=_share(labels[np.argsort(-scores, kind="stable")[:_TOP]]),
        flagged=_share(flagged),
        routine_flagged=_share(flagged[~labels]),
        kept=_kept(scores, labels, budget) if labels.any() else None,
    )


def estimated_precision(baselines: Mapping[str, Baseline]) -> float | None:
    """Return the mean of the tenants' own estimates of their key moments' precision."""
    found = [it.precision for each in baselines.values() if (it := each.calibration.estimate)]
    return fmean(found) if found else None


def mean_of(sets: Sequence[Figures]) -> Figures:
    """Average the sets' metrics, with equal weight for each set whatever its size."""
    columns = list(zip(*map(astuple, sets), strict=True))[2:]
    known = [[value for value in column if value is not None] for column in columns]
    return Figures("mean", sum(each.episodes for each in sets), *(fmean(it) if it else None for it in known))


def _kept(scores: Floats, labels: Flags, budget: float) -> float:
    """Return the recall within the budget. Ties at the cut-off count as if they were drawn at random."""
    room = budget * len(scores)
    edge = np.sort(scores)[::-1][min(int(room), len(scores) - 1)]
    above, tied = scores > edge, scores == edge
    return float((labels[above].sum() + (room - above.sum()) * labels[tied].mean()) / labels.sum())


def _share(flags: Flags) -> float | None:
    return float(flags.mean()) if len(flags) else None


FILES = ("train.jsonl", "test.jsonl", "labels.jsonl")


@dataclass(frozen=True)
class LabelledSet:
    folder: Path
    history: list[AcceptedEpisode]
    test: list[AcceptedEpisode]
    labels: Mapping[str, Labels]  # by tenant

    def label_of(self, episode: AcceptedEpisode | Scored) -> Judgement | None:
        return self.labels.get(episode.tenant, {}).get(label_key(episode))

    def with_feedback(self, count: int) -> "LabelledSet":
        """Move the test episodes up to the `count`th labelled one into history."""
        ends = [0, *(end for end, each in enumerate(self.test, 1) if self.label_of(each) is not None)]
        if count >= len(ends) - 1:
            raise SurpriseError(
                f"{self.folder} has {len(ends) - 1} labelled test episodes, which leaves none to judge "
                f"after {count} of feedback"
            )
        return LabelledSet(
            self.folder, self.history + self.test[: ends[count]], self.test[ends[count] :], self.labels
        )


def check_folder(folder: Path) -> None:
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise SurpriseError(f"{folder} has no {missing[0]}; a set is a folder with {', '.join(FILES)}")


def read_set(engine: Engine, folder: Path, *, keep_trace: bool = False) -> LabelledSet:
    """Read a labelled set. Raise at a bad record, since skipping it would change the metrics."""
    history_file, test_file, label_file = (folder / name for name in FILES)
    history, test = _read(engine, history_file, keep_trace), _read(engine, test_file, keep_trace)
    # Both files may number their episodes from 1, and the labels are of the test episodes.
    taken = {episode.id for episode in test}
    history = [replace(each, id=f"history/{each.id}") if each.id in taken else each for each in history]
    matcher = LabelMatcher(decode_labels(read_records(label_file), str(label_file)))
    for episode in test:
        matcher.show(episode)
    labels, _ = matcher.match()
    if not labels:
        raise SurpriseError(f"no label in {label_file} has the id of an episode in {test_file}")
    return LabelledSet(folder, history, test, labels)


def run_trial(engine: Engine, data: LabelledSet, training_days: int) -> tuple[list[Scored], Flags]:
    return surprise_labels(score_set(engine, data, train_set(engine, data, training_days)))


def surprise_labels(judged: list[tuple[Scored, Judgement]]) -> tuple[list[Scored], Flags]:
    """Return the results whose label says if they were surprising, and what it says."""
    known = [(result, label.surprising) for result, label in judged if label.surprising is not None]
    return [result for result, _ in known], np.array([label for _, label in known], np.bool_)


def train_set(engine: Engine, data: LabelledSet, training_days: int) -> dict[str, Baseline]:
    def stop(_: int, error: RejectedError) -> None:
        raise SurpriseError(f"{data.folder}: {error}")

    spool = Spool()
    engine.embed(data.history, {})
    for episode in data.history:
        spool.add(episode, pinned=data.label_of(episode) is not None)
    return {each.tenant: each for each in train_spool(engine, spool, data.labels, training_days, stop)}


def score_set(
    engine: Engine, data: LabelledSet, baselines: Mapping[str, Baseline]
) -> list[tuple[Scored, Judgement]]:
    """Score the test episodes. Return each labelled result with its label."""
    states: States = {}
    judged = []
    for batch in _batches(data.test):
        engine.embed(batch, baselines)
        outcome = engine.score(batch, baselines, states)
        for episode, error in outcome.refused:
            raise SurpriseError(f"{data.folder}: episode {episode.id!r}: {error}")
        judged += [(result, label) for result in outcome.scored if (label := data.label_of(result))]
    return judged


def _read(engine: Engine, path: Path, keep_trace: bool) -> list[AcceptedEpisode]:
    episodes = []
    for intake in take_in(engine, read_records(path)):
        fit, refused = check_vectors(intake.episodes, None)
        intake.refuse(refused)
        for record, error in intake.bad:
            raise SurpriseError(f"{path}:{record.line}: {error}")
        episodes += fit if keep_trace else [replace(episode, trace=None) for episode in fit]
    return episodes


def _batches(episodes: Sequence[AcceptedEpisode]) -> list[Sequence[AcceptedEpisode]]:
    return [episodes[start : start + BATCH_SIZE] for start in range(0, len(episodes), BATCH_SIZE)]
