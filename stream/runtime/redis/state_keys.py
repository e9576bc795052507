"""The Redis keys of one partition, which share a hash tag, and the ids of its sections."""

from urllib.parse import unquote

import msgspec

from stream.runtime.redis.connection import key_part, key_prefix
from stream.schema.internal import Erasure
from stream.schema.sections import TRAITS_SECTION, WINDOW_SECTION, StateKey
from stream.settings import Settings

# A tenant's part of the history index is saved and erased as a section of this name, with no agent.
INDEX_SECTION = "index"

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[str, str | None, str, str, str]).decode


def section_id(key: StateKey) -> bytes:
    """Return a section's key in the state topic. In order of these, a person's sections are neighbours."""
    return _encode((key.tenant, key.user_id, key.agent_id, key.section, key.scope))


def key_of_id(stored: bytes) -> StateKey:
    tenant, user_id, agent_id, section, scope = _decode(stored)
    return StateKey(tenant, agent_id, section, user_id, scope)


def id_prefix(erasure: Erasure) -> bytes:
    """Return what the ids of the erased sections start with."""
    return _encode([erasure.tenant, *filter(None, [erasure.user_id])])[:-1] + b","


class StateKeys:
    def __init__(self, settings: Settings, partition: int | str) -> None:
        self._prefix = f"{key_prefix(settings, partition)}lane:"
        self.cursor = f"{self._prefix}cursor"
        self.tenants = f"{self._prefix}tenants"
        # The ids of all sections, sorted, and of those that changed since the last snapshot.
        self.sections, self.unsaved = f"{self._prefix}sections", f"{self._prefix}unsaved"
        self.pattern = f"{self._prefix}*:*"

    def days(self, tenant: str) -> str:
        return f"{self._prefix}{key_part(tenant)}:days"

    def section(self, key: StateKey) -> str:
        tenant, agent_id, section, user_id, scope = msgspec.structs.astuple(key)
        if user_id is None and section in (WINDOW_SECTION, TRAITS_SECTION):
            return f"{self._prefix}{key_part(tenant)}:{section}:{agent_id}"
        owner = f"agent={key_part(agent_id)}:user={key_part(user_id or '')}"
        return f"{self._prefix}{key_part(tenant)}:signal:{owner}:{section}:{key_part(scope)}"

    @staticmethod
    def parse(name: str) -> StateKey:
        """Return the section that a key of `section` or `days` holds."""
        tenant, kind, *rest = name.partition("}:lane:")[2].split(":")
        if kind == "days":
            return StateKey(unquote(tenant), "", INDEX_SECTION)
        if kind != "signal":
            return StateKey(unquote(tenant), ":".join(rest), kind)
        agent_id, user_id = (unquote(each.partition("=")[2]) for each in rest[:2])
        return StateKey(unquote(tenant), agent_id, rest[2], user_id or None, unquote(rest[3]))
