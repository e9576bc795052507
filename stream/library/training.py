"""Baselines trained from a file or a list, and the files that they are saved in."""

from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import inf
from pathlib import Path

from stream.errors import RejectedError
from stream.ingest.files import FileRecord
from stream.library.intake import BadRecord, take_in
from stream.library.labels import Label, LabelMatcher
from stream.library.spool import Spool
from stream.schema.feedback import Labels
from stream.scoring.baseline import Baseline, UnreadableBaselineError, decode_baselines, encode_baselines
from stream.scoring.engine import Engine
from stream.scoring.spaces import space_of
from stream.scoring.training.schedule import range_start
from stream.scoring.training.train import Training
from stream.scoring.vector_checks import check_vectors, other_space_error


@dataclass
class Trained:
    baselines: list[Baseline]
    episodes_read: dict[str, int]
    unmatched_labels: list[Label]


def train_records(
    engine: Engine,
    records: Iterable[FileRecord],
    labels: Iterable[Label],
    days: int | None,
    report: Callable[[BadRecord], None],
    current: Mapping[str, Baseline] | None = None,
) -> Trained:
    """Train a baseline for each tenant, in its commonest embedding space. Bad records are left out.

    With `days` None, every record counts. A tenant's text is embedded by the model of its `current` baseline.
    """
    spool, matcher = Spool(), LabelMatcher(labels)
    lines = array("q")  # of the spooled episodes
    for intake in take_in(engine, records):
        fit, refused = check_vectors(intake.episodes, None)
        intake.refuse(refused)
        engine.embed(fit, current or {})
        for episode in fit:
            spool.add(episode, pinned=matcher.show(episode))
            lines.append(intake.record_of(episode).line)
        for bad in intake.bad:
            report(bad)

    def refuse(number: int, error: RejectedError) -> None:
        report(BadRecord(FileRecord(lines[number - 1], b""), error))

    labels_of, unmatched = matcher.match()
    return Trained(train_spool(engine, spool, labels_of, days, refuse, current), spool.counts(), unmatched)


def train_spool(
    engine: Engine,
    spool: Spool,
    labels_of: Mapping[str, Labels],
    days: int | None,
    refuse: Callable[[int, RejectedError], None],
    current: Mapping[str, Baseline] | None = None,
) -> list[Baseline]:
    """Train each tenant's baseline. `refuse` is given the number of each episode that cannot be used."""
    baselines = []
    for tenant in spool.counts():
        space = spool.commonest_space(tenant)
        retired = current[tenant].retired_spaces if current and tenant in current else []
        retired = [each for each in retired if each != space]
        training = Training(tenant, space, engine.settings, labels_of.get(tenant), retired)
        for batch in spool.read(tenant, range_start(spool.days(tenant), days) if days else -inf):
            usable = []
            for number, episode in batch.items():
                own = space_of(episode)
                if own and space and own != space:
                    if not engine.embedders.can_embed(own):
                        refuse(number, other_space_error(own, space))
                        continue
                    # Text among a producer's own vectors is no fault: it is scored without a vector.
                    episode.embedding = episode.embedding_model = None
                usable.append(episode)
            training.add(usable)
        if training.episode_count:
            baselines.append(training.fit())
    return baselines


def save_baselines(baselines: Iterable[Baseline], path: str | Path) -> None:
    """Write one file that holds each tenant's baseline."""
    Path(path).write_bytes(encode_baselines(baselines))


def load_baselines(path: str | Path) -> list[Baseline]:
    """Read a file from `save_baselines` or `surprise-stream train`."""
    try:
        return decode_baselines(Path(path).read_bytes())
    except UnreadableBaselineError as error:
        raise UnreadableBaselineError(f"{path}: {error}") from None
