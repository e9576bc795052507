"""The compacted topics of labels, and of the labelled episodes, which outlive the history."""

from collections.abc import Callable, Container, Iterable
from typing import get_args

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from stream.runtime.deployment import Deployment
from stream.runtime.kafka.compacted import CompactedTopic, Key
from stream.runtime.kafka.history import decode_history, encode_history
from stream.runtime.kafka.log import Log, decode_stored
from stream.runtime.kafka.producer import publish
from stream.runtime.kafka.topics import Topics
from stream.schema.episode import AcceptedEpisode, normal_name, normalise_names
from stream.schema.feedback import Feedback, Judgement, LabelKey, Labels, LabelSource, label_key
from stream.schema.internal import Erasure
from stream.scoring.training.sample import MAX_LABELLED
from stream.settings import Settings

_DECODER = msgspec.json.Decoder(Feedback)


def feedback_record(feedback: Feedback) -> tuple[bytes, bytes]:
    """Return the label's key and value, for the topic's first partition."""
    # The key says which answers it gives, so that compaction keeps the latest of each.
    answers = feedback.surprising is not None, feedback.memory_action is not None
    key = feedback.tenant, feedback.agent_id, feedback.id, feedback.source, feedback.user_id, *answers
    return msgspec.json.encode(key), msgspec.json.encode(feedback)


async def publish_feedback(settings: Settings, labels: Iterable[Feedback]) -> None:
    await publish(settings, Topics.of(settings).feedback, map(feedback_record, labels))


class FeedbackLog(CompactedTopic):
    """A mirror of each tenant's newest labels from each source, as many as training uses."""

    def __init__(self, settings: Settings, log: Log) -> None:
        super().__init__(settings, log, Topics.of(settings).feedback)
        # By tenant and source, then record key: the label and its offset, oldest first. None is withdrawn.
        self._records: dict[tuple[str, str], dict[Key, tuple[Feedback | None, int]]] = {}
        self._merged: dict[tuple[str, str], dict[LabelKey, Judgement]] = {}

    def labels(self, tenant: str) -> Labels:
        """Return the labels to train on. A person's answer overrides the judge's."""
        labels = dict(self.labels_from("model", tenant))
        for key, given in self.labels_from("person", tenant).items():
            labels[key] = labels.get(key, Judgement()).updated(*given)
        return labels

    def labels_from(self, source: LabelSource, tenant: str) -> dict[LabelKey, Judgement]:
        """Return one source's labels, oldest first."""
        if (tenant, source) not in self._records:
            return {}
        if (tenant, source) not in self._merged:
            labels: dict[LabelKey, Judgement] = {}
            for given, _ in self._records[tenant, source].values():
                if given:
                    earlier = labels.pop(key := label_key(given), Judgement())
                    labels[key] = earlier.updated(given.surprising, given.memory_action)
            self._merged[tenant, source] = labels
        return self._merged[tenant, source]

    def label_of(self, tenant: str, key: LabelKey) -> tuple[Judgement, LabelSource | None]:
        """Return an episode's label from a person, or else from the judge, and its source."""
        for source in get_args(LabelSource):
            if label := self.labels_from(source, tenant).get(key):
                return label, source
        return Judgement(), None

    def count_since(self, tenant: str, offset: int) -> int:
        """Count the labels that were given or withdrawn from this offset on."""
        held = (self._records.get((tenant, source), {}) for source in get_args(LabelSource))
        return sum(at >= offset for labels in held for _, at in labels.values())

    async def withdraw(self, tenant: str, key: LabelKey) -> None:
        """Delete a person's label, if there is one. The judge's then counts again."""
        held = self._records.get((tenant, "person"), {}).items()
        await self.write([(stored, None) for stored, (given, _) in held if given and label_key(given) == key])

    async def erase(self, erasure: Erasure, episodes: Container[tuple[str, str]] = ()) -> int:
        """Delete the labels that an erasure covers, and return their number.

        A label need not name its episode's user, so `episodes` has the agent and id of the user's known ones.
        """
        keys = []
        # The topic may have labels that are too old to be held in memory.
        for key, record in (await self._log.latest(self._partition, _is_of([erasure.tenant]))).items():
            given = normalise_names(decode_stored(_DECODER, record))
            is_theirs = given.user_id is None and (given.agent_id, given.id) in episodes
            if erasure.covers(given.tenant, given.agent_id, erasure.user_id if is_theirs else given.user_id):
                keys.append(tuple(msgspec.json.decode(key)))
        await self.write((key, None) for key in keys)
        return len(keys)

    def _apply(self, record: ConsumerRecord) -> None:
        label = normalise_names(decode_stored(_DECODER, record)) if record.value else None
        key = tuple(msgspec.json.decode(record.key))
        group = normal_name(key[0]), key[3]
        held = self._records.setdefault(group, {})
        if held.pop(key, None) or label:
            held[key] = label, record.offset
        if len(held) > MAX_LABELLED:
            del held[next(iter(held))]
        self._merged.pop(group, None)


class LabelledEpisodes:
    def __init__(self, settings: Settings, log: Log) -> None:
        self._settings, self._log = settings, log
        self._partition = TopicPartition(Topics.of(settings).labelled, 0)

    async def read(self, tenants: Container[str]) -> dict[bytes, AcceptedEpisode]:
        """Return these tenants' copies by the key of their record, which may differ from `key_of`."""
        records = await self._log.latest(self._partition, _is_of(tenants))
        return dict(zip(records, decode_history(list(records.values())), strict=True))

    async def write(self, added: Iterable[AcceptedEpisode], deleted: Iterable[bytes]) -> None:
        records: list[tuple[bytes, bytes | None]] = [(key, None) for key in deleted]
        records += [(key_of(each), encode_history(each)) for each in added]
        if records:
            await publish(self._settings, self._partition.topic, records)

    async def covered_by(self, erasure: Erasure) -> dict[bytes, AcceptedEpisode]:
        held = (await self.read([erasure.tenant])).items()
        return {key: each for key, each in held if erasure.covers(each.tenant, each.agent_id, each.user_id)}


def _is_of(tenants: Container[str]) -> Callable[[bytes], bool]:
    return lambda key: normal_name(msgspec.json.decode(key)[0]) in tenants


def key_of(episode: AcceptedEpisode) -> bytes:
    return msgspec.json.encode((episode.tenant, episode.agent_id, episode.id, episode.user_id))


async def erase_labels(deployment: Deployment, erasure: Erasure) -> int:
    """Delete the labels and the labelled episodes that an erasure covers, and count the labels."""
    copies = LabelledEpisodes(deployment.settings, deployment.log)
    episodes = await copies.covered_by(erasure)
    known = {(each.agent_id, each.id) for each in episodes.values()}
    count = await FeedbackLog(deployment.settings, deployment.log).erase(erasure, known)
    # The copies go last, so that a repeat after a failure still finds the labels.
    await copies.write([], episodes)
    return count
