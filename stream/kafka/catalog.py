"""The catalog: the layout, which baselines exist and are active, and what has been erased."""

from collections.abc import Iterable

import msgspec
from aiokafka import ConsumerRecord

from stream.events.internal import (
    Activation,
    AnyCatalogEntry,
    Erasure,
    Layout,
    RefreshRequest,
    StoredBaseline,
)
from stream.kafka.compacted import CompactedTopic, Key, decode_stored
from stream.kafka.log import Log
from stream.kafka.topics import Topics
from stream.settings import Settings

_DECODER: msgspec.json.Decoder[AnyCatalogEntry] = msgspec.json.Decoder(AnyCatalogEntry)


class Catalog(CompactedTopic):
    def __init__(self, settings: Settings, log: Log) -> None:
        super().__init__(settings, log, Topics.of(settings).catalog)
        self.layout: Layout | None = None
        self.baselines: dict[str, dict[str, StoredBaseline]] = {}  # by tenant and version, oldest first
        self.activations: dict[str, Activation] = {}
        self.requests: dict[str, RefreshRequest] = {}
        self.erasures: dict[tuple[str, str | None], Erasure] = {}

    def is_erased(self, tenant: str, agent_id: str, timestamp_ms: int) -> bool:
        """Whether a record with this Kafka time is to be passed over."""
        covering = self.erasures.get((tenant, agent_id)), self.erasures.get((tenant, None))
        return any(erasure and timestamp_ms <= erasure.at * 1000 for erasure in covering)

    async def put(self, *entries: AnyCatalogEntry) -> None:
        await self.write((_key(entry), entry) for entry in entries)

    async def delete(self, entries: Iterable[StoredBaseline | Activation | RefreshRequest]) -> None:
        await self.write((_key(entry), None) for entry in entries)

    def _apply(self, record: ConsumerRecord) -> None:
        if record.value is None:
            self._forget(msgspec.json.decode(record.key))
            return
        match entry := decode_stored(_DECODER, record):
            case Layout():
                # Services that start together each write one. The first counts.
                self.layout = self.layout or entry
            case StoredBaseline():
                self._forget(_key(entry))
                self.baselines.setdefault(entry.tenant, {})[entry.version] = entry
            case Activation():
                self.activations[entry.tenant] = entry
            case RefreshRequest():
                self.requests[entry.tenant] = entry
            case Erasure():
                self.erasures[entry.tenant, entry.agent_id] = entry

    def _forget(self, key: Key) -> None:
        match key:
            case ["baseline", str(tenant), str(version)]:
                self.baselines.get(tenant, {}).pop(version, None)
            case ["activation", str(tenant)]:
                self.activations.pop(tenant, None)
            case ["refresh", str(tenant)]:
                self.requests.pop(tenant, None)


def _key(entry: AnyCatalogEntry) -> Key:
    match entry:
        case Layout():
            return "layout", entry.log_id
        case StoredBaseline():
            return "baseline", entry.tenant, entry.version
        case Activation():
            return "activation", entry.tenant
        case RefreshRequest():
            return "refresh", entry.tenant
        case Erasure():
            return "erasure", entry.tenant, entry.agent_id
