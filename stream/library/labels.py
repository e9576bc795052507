"""Labels as people give them, and how they are matched to the episodes that they name."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from stream.errors import SurpriseError
from stream.ingest.files import FileRecord
from stream.schema.decoding import with_nulls
from stream.schema.episode import AcceptedEpisode, Identifier, name_or_default, user_name
from stream.schema.feedback import Judgement, LabelKey, Labels
from stream.schema.outputs import MemoryAction

Sender = tuple[str, str, str | None]  # tenant, agent_id, user_id


class Label(msgspec.Struct):
    """A label for one episode. It needs `tenant`, `agent_id` and `user_id` only if the id is ambiguous."""

    id: Identifier
    surprising: bool | None = None
    tenant: Identifier | None = None
    agent_id: Identifier | None = None
    user_id: str | int | None = None
    memory_action: MemoryAction | None = None

    def __post_init__(self) -> None:
        if self.surprising is None and self.memory_action is None:
            raise ValueError("the label has neither `surprising` nor `memory_action`")
        self.tenant, self.agent_id = (
            None if name in (None, "") else name_or_default(name) for name in (self.tenant, self.agent_id)
        )
        self.user_id = user_name(self.user_id)


def fitting(senders: Iterable[Sender], tenant: object, agent_id: object, user_id: object) -> list[Sender]:
    """Return the senders with the names that are given. Without a `user_id`, one with none is preferred."""
    named = tenant, agent_id, user_id
    found = [
        sender
        for sender in senders
        if all(given in (None, actual) for given, actual in zip(named, sender, strict=True))
    ]
    return [each for each in found if each[2] is None or (*each[:2], None) not in found]


def decode_labels(records: Iterable[FileRecord], source: str) -> list[Label]:
    labels = []
    for record in records:
        try:
            if record.error:
                raise record.error
            labels.append(msgspec.json.decode(with_nulls(record.raw), type=Label, strict=False))
        except (msgspec.DecodeError, ValueError) as error:
            raise SurpriseError(
                f'{source}:{record.line}: {error}; a label looks like {{"id": "e1", "surprising": true}}'
            ) from None
    return labels


class LabelMatcher:
    """A matcher is shown every episode, and then returns each tenant's labels. The latest label wins."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self._labels = list(labels)
        self._senders: dict[str, set[Sender]] = {str(label.id): set() for label in self._labels}

    def show(self, episode: AcceptedEpisode) -> bool:
        """Record the episode's sender if a label has its id, and return whether one does."""
        if episode.id in self._senders:
            self._senders[episode.id].add((episode.tenant, episode.agent_id, episode.user_id))
        return episode.id in self._senders

    def match(self) -> tuple[dict[str, Labels], list[Label]]:
        """Return the labels by tenant, and the labels that name no episode."""
        by_tenant: defaultdict[str, dict[LabelKey, Judgement]] = defaultdict(dict)
        unmatched = []
        for label in self._labels:
            senders = fitting(self._senders[str(label.id)], label.tenant, label.agent_id, label.user_id)
            if len(senders) > 1:
                raise SurpriseError(
                    f"the label for {label.id!r} fits {len(senders)} episodes; "
                    "add tenant, agent_id and user_id"
                )
            if not senders:
                unmatched.append(label)
            for tenant, agent_id, user_id in senders:
                own, key = by_tenant[tenant], (agent_id, user_id, str(label.id))
                own[key] = own.get(key, Judgement()).updated(label.surprising, label.memory_action)
        return dict(by_tenant), unmatched
