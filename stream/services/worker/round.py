"""One transaction's work: input from several lanes, scored in one call to the engine."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat

import msgspec
from aiokafka import TopicPartition

from stream.baseline.model import Baseline
from stream.engine.core import Engine
from stream.kafka.progress import progress_record
from stream.kafka.writing import NO_HEADERS, Outgoing
from stream.scoring.agent_state import AgentKey, AgentState
from stream.scoring.batch import Outcome
from stream.services.deployment import Deployment
from stream.services.worker.delivery import Delivery
from stream.services.worker.inbox import Inbox
from stream.services.worker.lane import Lane

_MOST_RECORDS = 3_072
# Reading text takes a hundred times longer than scoring, and a commit should not wait long for it.
_MOST_TEXTS = 128

_encode = msgspec.json.Encoder().encode


class Round:
    """Its methods only compute, and are meant for a thread."""

    def __init__(self, deployment: Deployment, engine: Engine, writer: str) -> None:
        self._deployment, self._engine, self._writer = deployment, engine, writer
        # Taken before any erasure is looked up, so that a later erasure covers the outputs.
        self.began_at = time.time()
        self.deliveries: list[tuple[Lane, Delivery]] = []
        self.states: dict[AgentKey, AgentState] = {}
        self.offsets: dict[Inbox, int] = {}
        self.records: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)

    def take(self, lanes: Sequence[Lane]) -> None:
        """As much as fits, the first lanes first. A lane that is served gives some of each of its inputs."""
        records, texts = _MOST_RECORDS, _MOST_TEXTS
        for lane in lanes:
            delivery = Delivery(self._deployment, self._engine, lane.number, lane.tenants)
            if inboxes := [inbox for inbox in lane.inboxes.values() if inbox.has_news]:
                self.deliveries.append((lane, delivery))
            while inboxes:
                for inbox in inboxes:
                    inbox.advance(taken := delivery.take(inbox.next_records[:_MOST_RECORDS], texts))
                    self.offsets[inbox] = inbox.position.offset
                    records -= taken
                if records <= 0 or delivery.texts >= texts:
                    return
                inboxes = [inbox for inbox in inboxes if inbox.has_news]
            texts -= delivery.texts

    def score(self, baselines: Mapping[str, Baseline]) -> None:
        """Advance `states`, and fill `records`."""
        episodes = [episode for _, delivery in self.deliveries for episode in delivery.episodes]
        self._engine.embed(episodes, baselines)
        outcomes = self._by_lane(self._engine.score(episodes, baselines, self.states))
        for (lane, delivery), outcome in zip(self.deliveries, outcomes, strict=True):
            delivery.conclude(outcome)
            self._add_records(lane, delivery)

    def _by_lane(self, whole: Outcome) -> list[Outcome]:
        outcomes = [Outcome() for _ in self.deliveries]
        outcome_of = {
            agent_id: outcome
            for (_, delivery), outcome in zip(self.deliveries, outcomes, strict=True)
            for _, agent_id in delivery.agents
        }
        for episode, scored, tick in zip(whole.history, whole.scored, whole.ticks, strict=True):
            outcome = outcome_of[episode.agent_id]
            outcome.history.append(episode)
            outcome.scored.append(scored)
            outcome.ticks.append(tick)
        for refusal in whole.refused:
            outcome_of[refusal[0].agent_id].refused.append(refusal)
        return outcomes

    def _add_records(self, lane: Lane, delivery: Delivery) -> None:
        topics, outcome, records = self._deployment.topics, delivery.outcome, self.records
        keys = [episode.agent_id.encode() for episode in outcome.history]
        for topic, values in (
            (topics.scored, outcome.scored),
            (topics.ticks, outcome.ticks),
            (topics.history, outcome.history),
        ):
            records[TopicPartition(topic, lane.number)] += zip(keys, map(_encode, values), repeat(NO_HEADERS))
        records[TopicPartition(topics.rejected, lane.number)] += [
            (each.agent_id.encode() if each.agent_id else None, _encode(each), NO_HEADERS)
            for each in delivery.rejections
        ]
        for home, forwards in delivery.forwards.items():
            records[TopicPartition(topics.forwarded, home)] += forwards
        progress = progress_record(list(lane.positions.values()), self._writer)
        records[TopicPartition(topics.progress, lane.number)].append(progress)
