"""Each topic's JSON Schema, from its wire type."""

import json

import msgspec
from msgspec import inspect

from stream.admin.rejected import _Marks as Handled
from stream.analytics.marks import IncidentMark
from stream.consolidation.plan import DayCheckpoint
from stream.consolidation.revisions import _Entry as RevisionEntry
from stream.lessons.entries import LessonEntry
from stream.runtime.kafka.traces import Steps
from stream.schema.episode import AcceptedEpisode, Episode
from stream.schema.feedback import Feedback
from stream.schema.internal import AnyCatalogEntry, Checkpoint, Origin
from stream.schema.lessons import Lesson
from stream.schema.memories import Memory
from stream.schema.outputs import Consolidated, JudgeCheckpoint, Rejected, Scored, Tick, Verdict
from tests.support.system import ROOT

FOLDER = ROOT / "schemas"
INPUT = "episodes"
PUBLIC = {
    INPUT: Episode,
    "scored": Scored,
    "ticks": Tick,
    "rejected": Rejected,
    "consolidated": Consolidated,
    "lessons": Lesson,
    "verdicts": Verdict,
    "memories": Memory,
}
INTERNAL = {
    "forwarded": Episode,
    "origin": Origin,
    "history": AcceptedEpisode,
    "progress": Checkpoint,
    "catalog": AnyCatalogEntry,
    "feedback": Feedback,
    "ledger": DayCheckpoint,
    "receipts": RevisionEntry,
    "lessonbook": (LessonEntry, Checkpoint),
    "judging": JudgeCheckpoint,
    "handled": Handled,
    "incidents": IncidentMark,
    "traces": (Steps, Checkpoint),
}
NAMES = [*PUBLIC, *INTERNAL]
NOT_JSON = {"otlp", "baselines", "state"}
SAME_SCHEMA = {"labelled": "history", "waiting": "traces"}

_FIRST_RELEASE = {
    schema["title"]: schema.get("required", [])
    for schema in (json.loads(path.read_text()) for path in (ROOT / "tests/stored/v1/schemas").iterdir())
}

_NOT_EMPTY = [
    {"required": ["content"], "properties": {"content": {"type": "string", "minLength": 1}}},
    {"required": ["embedding"], "properties": {"embedding": {"type": ["string", "array"]}}},
    {"required": ["trace"], "properties": {"trace": {"type": "object"}}},
]


def path_of(name):
    return FOLDER / ("" if name in PUBLIC else "internal") / f"{name}.schema.json"


def generate(name):
    types = (PUBLIC | INTERNAL)[name]
    return schema_of(*types) if isinstance(types, tuple) else schema_of(types)


def schema_of(*types):
    roots, definitions = msgspec.json.schema_components(types)
    if Episode in types:
        definitions["Episode"]["anyOf"] = _NOT_EMPTY
    else:
        for struct in _structs(inspect.multi_type_info(types)):
            _require_what_is_written(struct, definitions[struct.cls.__name__])
    root = definitions.pop(roots[0]["$ref"].split("/")[-1]) if _is_one(roots) else {"anyOf": list(roots)}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return head | root | ({"$defs": definitions} if definitions else {})


def _is_one(roots):
    return len(roots) == 1 and "$ref" in roots[0]


def _require_what_is_written(struct, definition):
    """msgspec describes what it would read, where a field with a default may be missing."""
    if struct.array_like or struct.cls.__struct_config__.omit_defaults:
        return
    fields = msgspec.structs.fields(struct.cls)
    # Records of the first release are still valid, and lack what has been added since.
    released = _FIRST_RELEASE.get(struct.cls.__name__, ["schema_version"])
    written = [field.encode_name for field in fields if field.required or field.encode_name in released]
    definition["required"] = [struct.tag_field, *written] if struct.tag_field else written
    for name in written:
        definition["properties"][name].pop("default", None)


def _structs(node):
    if isinstance(node, inspect.StructType):
        yield node
    if isinstance(node, inspect.Type | inspect.Field):
        node = msgspec.structs.astuple(node)
    for child in node if isinstance(node, tuple) else ():
        yield from _structs(child)
