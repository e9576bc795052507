"""Erasure takes an agent or a person out of a baseline."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from stream.schema.sections import encode_section
from stream.scoring.baseline import Baseline, Senders, SequenceModel, with_version
from stream.scoring.reference import Exemplar
from stream.scoring.signal import Signal
from stream.scoring.signals import SIGNALS


def without(baseline: Baseline, agent_id: str | None, user_id: str | None = None) -> Baseline:
    """Drop the exemplars of an agent or a person, and the contexts, tools and types that only they used.

    Their part in sums over everyone, such as centroids and hashed words, stays until the next training.
    A baseline that holds nothing of theirs is given back as it is.
    """

    def is_theirs(exemplar: Exemplar) -> bool:
        return agent_id in (None, exemplar.agent_id) and user_id in (None, exemplar.user_id)

    cleaned = baseline
    if (reference := baseline.reference) and any(map(is_theirs, reference.exemplars)):
        rows = [row for row, each in enumerate(reference.exemplars) if not is_theirs(each)]
        exemplars = [reference.exemplars[row] for row in rows]
        reference = replace(reference, exemplars=exemplars, vectors=reference.vectors[rows])
        cleaned = replace(cleaned, reference=reference)

    if user_id is not None:
        cleaned = _with_sections(cleaned, lambda signal, section: signal.without_user(section, user_id))
    if baseline.senders is None:
        # A baseline of format 1 does not say which agent used a name, and knows of no people.
        if user_id is None:
            cleaned = _without_names(replace(cleaned, senders={}), {*baseline.contexts, *baseline.outcomes})
    else:
        senders = {name: each.without(agent_id, user_id) for name, each in baseline.senders.items()}
        if senders != baseline.senders:
            kept: dict[str, Senders] = {name: each for name, each in senders.items() if each}
            cleaned = _without_names(replace(cleaned, senders=kept), senders.keys() - kept.keys())
    return baseline if cleaned is baseline else with_version(cleaned)


def _without_names(baseline: Baseline, names: set[str]) -> Baseline:
    def without_names(_: Signal, section: Any) -> Any:
        is_by_name = isinstance(section, dict)
        return {name: part for name, part in section.items() if name not in names} if is_by_name else section

    transitions = {
        previous: {name: share for name, share in row.items() if name not in names}
        for previous, row in baseline.sequence.transitions.items()
        if previous not in names
    }
    return replace(
        _with_sections(baseline, without_names),
        contexts={name: each for name, each in baseline.contexts.items() if name not in names},
        outcomes={name: each for name, each in baseline.outcomes.items() if name not in names},
        sequence=SequenceModel(transitions),
    )


def _with_sections(baseline: Baseline, change: Callable[[Signal, Any], Any]) -> Baseline:
    sections = dict(baseline.sections)
    for signal in SIGNALS:
        section = baseline.section(signal.name, signal.version, signal.section_type)
        if section is not None and (changed := change(signal, section)) is not section:
            sections[signal.name] = encode_section(signal.version, changed)
    return baseline if sections == baseline.sections else replace(baseline, sections=sections)
