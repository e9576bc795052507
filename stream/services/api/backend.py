"""What routes work with. A route asks for it with a parameter of type `Connected`."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from typing import Annotated, Any, TypeVar

import msgspec
from aiokafka import TopicPartition
from fastapi import Depends, HTTPException, Request

from stream.analytics.marks import IncidentMarks
from stream.analytics.sink import AnalyticsSink, open_database
from stream.analytics.sink_runner import SinkRunner
from stream.analytics.webhook import Alerter
from stream.recall.search import Recall
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.feedback import FeedbackLog
from stream.runtime.service import Service, together
from stream.services.api.intake import Admission, Admitted, Answer, Answers, EpisodeKey, Publisher

RETRY_SOON = {"Retry-After": "2"}

_Result = TypeVar("_Result")


class _MemoryFields(msgspec.Struct):
    statements: list[msgspec.Raw] = []
    forgets: list[str] = []
    corrections: list[msgspec.Raw] = []


class Backend:
    def __init__(self, service: Service, deployment: Deployment) -> None:
        self.deployment = deployment
        self.publisher = Publisher(service, deployment)
        self.admission = Admission(deployment.settings)
        self._answers = Answers(service, deployment)
        self.feedback = FeedbackLog(deployment.settings, deployment.log)
        self.marks = IncidentMarks(deployment.settings, deployment.log)
        self.database = open_database(deployment.settings, deployment.layout.log_id)
        self.recall = Recall()
        self._sink = AnalyticsSink(deployment, self.database)
        self._counting = SinkRunner(service, deployment, self._sink)
        self._sink.on_removal = self.recall.clear
        self._alerter = Alerter(service, self.database, self.marks, self._counting.why_partial)

    async def run(self) -> None:
        """Follow Kafka until cancelled."""
        with closing(self.database):
            parts = self._counting, self.publisher, self._answers, self._alerter
            await together([*(each.run() for each in parts), self.feedback.follow(), self.marks.follow()])

    async def read(self, query: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call `query` with a connection and these arguments, or answer 503 if rows are missing."""
        if problem := await self._counting.why_partial():
            raise HTTPException(503, f"{problem}; try again soon", RETRY_SOON)
        return await self._sink.read(query, *arguments)

    async def submit(self, episodes: Sequence[Admitted]) -> dict[EpisodeKey, Answer]:
        """Publish the episodes, and return the outputs that come within `api_wait_seconds`."""
        with self._answers.awaiting(each.key for each in episodes) as answers:
            await self.publisher.publish(episodes)
            with suppress(TimeoutError):
                async with asyncio.timeout(self.deployment.settings.api_wait_seconds):
                    for answer in answers.values():
                        await answer.complete.wait()
        await self._stored(answers.values())
        return answers

    async def _stored(self, answers: Iterable[Answer]) -> None:
        """Wait for the database, so that the caller's next query finds these episodes and their memories."""
        records = [record for answer in answers for record in (answer.scored, answer.tick) if record]
        offsets, times = {}, {}
        for record in sorted(records, key=lambda record: record.offset):
            offsets[TopicPartition(record.topic, record.partition)] = record.offset
            if msgspec.json.decode(record.value, type=_MemoryFields) != _MemoryFields():
                # One transaction wrote the episode and its memories, so they share a time.
                times[TopicPartition(self.deployment.topics.memories, record.partition)] = record.timestamp
        await self._counting.passed(offsets, times)


async def _connected(request: Request) -> Backend:
    backend: Backend | None = request.app.state.backend
    if backend is None:
        raise HTTPException(503, "the api is waiting for Kafka; /readyz says why", RETRY_SOON)
    return backend


Connected = Annotated[Backend, Depends(_connected)]
