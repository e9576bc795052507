"""One tenant's steps of a trace as a tree, which may still have gaps.

The tree says which spans are of one tool call, and gives each episode its tenant, agent, session and user.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from stream.ingest.adapters import Unpacked, adapted
from stream.ingest.loose_json import present
from stream.ingest.otlp.steps import SpanStep, ToolResult

# Ancestors are followed no further than this, which also ends a cycle.
_DEEPEST = 64

# A result whose call is unknown has this name, and may belong to any span.
_UNNAMED = "tool"

REQUEST = "-request"
_EPOCH = datetime.fromtimestamp(0, UTC)


class SpanEpisode(NamedTuple):
    """An episode with the step that it came from."""

    time_ns: int
    unpacked: Unpacked
    step: SpanStep


class Tree:
    def __init__(self, steps: Iterable[SpanStep]) -> None:
        self.steps = {step.id or step.position: step for step in steps}
        self._children: dict[str, list[SpanStep]] = {}
        for step in self.steps.values():
            if step.parent_id:
                self._children.setdefault(step.parent_id, []).append(step)

    def lineage(self, step: SpanStep) -> list[SpanStep]:
        """Return the step and then its ancestors, as far as they have arrived."""
        found = [step]
        while len(found) < _DEEPEST and (parent := self.steps.get(found[-1].parent_id)):
            found.append(parent)
        return found

    def work_of(self, step: SpanStep, depth: int = _DEEPEST) -> Iterator[SpanStep]:
        """Yield a step's descendants, except those inside tools, whose work is not the run's."""
        if not depth or step.kind == "tool":
            return
        for child in self._children.get(step.id, ()):
            yield child
            yield from self.work_of(child, depth - 1)

    def episode(self, step: SpanStep, fields: dict[str, Any], time_ns: int, suffix: str = "") -> SpanEpisode:
        """Make a step's episode. The suffix sets its id apart from that of the span itself."""
        lineage = self.lineage(step)
        span_id = step.id.partition(".")[0]  # The id of a step made of log records starts with its span's.
        duration = (step.end_ns - step.start_ns) / 1e6 if step.start_ns and not suffix else None
        fields = fields | {
            "id": f"{step.trace_id}-{span_id}{suffix}" if span_id else None,
            "tenant": _first(each.own.tenant for each in lineage) or step.resource.tenant,
            "agent_id": _first(each.own.agent for each in lineage) or self._agent(lineage, suffix == REQUEST),
            "session_id": self._inherited(lineage, "session"),
            "user_id": self._inherited(lineage, "user"),
            "created_at": (_EPOCH + timedelta(microseconds=time_ns // 1000)).isoformat() if time_ns else None,
            "metadata": present(
                {"trace_id": step.trace_id or None, "span_id": span_id or None, "duration_ms": duration}
            ),
        }
        return SpanEpisode(time_ns, adapted(fields, step.position + suffix), step)

    def _agent(self, lineage: list[SpanStep], is_request: bool) -> str | None:
        """Choose an agent for a step with none above it: the first inside for a request, or else the last."""
        step = lineage[0]
        work = sorted(self.work_of(step), key=lambda each: each.end_ns, reverse=not is_request)
        return (
            _first(each.own.agent for each in work)
            or step.resource.agent
            or (None if reaches_root(lineage) else self._shared["agent"])
            or _first(each.own.label for each in reversed(lineage))
            or step.resource.label
        )

    def _inherited(self, lineage: list[SpanStep], name: str) -> str | None:
        names = [*(each.own for each in lineage), lineage[0].resource]
        return _first(getattr(each, name) for each in names) or self._shared[name]

    @cached_property
    def _shared(self) -> dict[str, str | None]:
        """Return the agent, session and user on which all the steps that name one agree."""
        given = {
            name: {getattr(step.own, name) for step in self.steps.values()} - {None}
            for name in ("agent", "session", "user")
        }
        return {name: values.pop() if len(values) == 1 else None for name, values in given.items()}


def trees_of(steps: Collection[SpanStep]) -> list[Tree]:
    """Return a tree for each tenant that a trace's spans name. A step has its nearest ancestor's tenant."""
    if not any(step.own.tenant for step in steps):
        return [Tree(steps)]
    by_id: dict[str, list[SpanStep]] = {}
    for step in steps:
        by_id.setdefault(step.id or step.position, []).append(step)

    def ancestry(step: SpanStep) -> Iterator[SpanStep]:
        for _ in range(_DEEPEST):
            yield step
            # Where tenants share a span's id, it does not show whose child this is.
            if len(parents := by_id.get(step.parent_id, [])) != 1:
                return
            step = parents[0]

    def tenant_of(step: SpanStep) -> str | None:
        return next((each.own.tenant for each in ancestry(step) if each.own.tenant), None)

    groups: dict[str | None, dict[str, SpanStep]] = {}
    for step in steps:
        groups.setdefault(tenant_of(step) or step.resource.tenant, {})[step.id or step.position] = step
    for group in groups.values():
        for step in list(group.values()):
            for above in islice(ancestry(step), 1, None):
                if above.id in group or tenant_of(above):
                    break
                group[above.id] = _stand_in(above)
    return [Tree(group.values()) for group in groups.values()]


def _stand_in(step: SpanStep) -> SpanStep:
    """Return an ancestor that names no tenant, with its names and its place but without its text."""
    return SpanStep(
        trace_id=step.trace_id,
        id=step.id,
        parent_id=step.parent_id,
        kind=step.kind,
        start_ns=step.start_ns,
        end_ns=step.end_ns,
        own=step.own,
        resource=step.resource,
        position=step.position,
        settled=True,
    )


def reaches_root(lineage: list[SpanStep]) -> bool:
    return not lineage[-1].parent_id or len(lineage) == _DEEPEST


class ToolSpans:
    def __init__(self, steps: Iterable[SpanStep]) -> None:
        self._call_ids: set[str] = set()
        self._outcomes: set[tuple[str, bool]] = set()
        for step in steps:
            self._call_ids.update(filter(None, [step.call_id]))
            # A span may know of a failure that the model was not told of, or may lack its result.
            outcomes = (False, True) if step.call_failed or step.open_call else (False,)
            names = _normal(step.name), _UNNAMED
            self._outcomes.update((name, failed) for name in names for failed in outcomes)

    def lack(self, result: ToolResult) -> bool:
        """Return whether a result needs an episode of its own, because no span gives one."""
        return not (self._cover(result) or self.ignore(result))

    def ignore(self, result: ToolResult) -> bool:
        """Return whether a result is the framework's own: it worked, and only other tools have spans."""
        return bool(self._outcomes) and not (result.failed or self._cover(result))

    def _cover(self, result: ToolResult) -> bool:
        """Match by id, or else by name and outcome, because a span's call id may differ or be missing."""
        return result.call_id in self._call_ids or (_normal(result.name), result.failed) in self._outcomes


def same_calls(tree: Tree) -> Iterator[tuple[SpanStep, SpanStep]]:
    """Yield each MCP span with the outermost other span of the same call.

    One call may have three: the server's, the client's and the framework's.
    """

    def outer_of(step: SpanStep) -> SpanStep:
        outer = tree.steps.get(step.mcp_parent_id or "")
        is_same = outer and outer.kind == "tool" and _normal(outer.name).endswith(_normal(step.name))
        return outer if outer and is_same else step

    for step in tree.steps.values():
        if step.mcp_parent_id and (outer := outer_of(outer_of(step))) is not step:
            yield step, outer


def _normal(name: str) -> str:
    """Ignore case and punctuation, since a framework may turn "Web Search" into `web_search` for a model."""
    return "".join(filter(str.isalnum, name.casefold()))


def named_agent(lineage: list[SpanStep]) -> str | None:
    """Return the first step's agent, if that is known without the rest of its trace."""
    return _first(step.own.agent for step in lineage) or lineage[0].resource.agent


def is_fully_named(lineage: list[SpanStep]) -> bool:
    """Return whether no later ancestor can give the first step a tenant, agent, session or user."""
    names = [*(step.own for step in lineage), lineage[0].resource]
    return all(
        any(getattr(each, field) for each in names) for field in ("tenant", "agent", "session", "user")
    )


def _first(values: Iterable[str | None]) -> str | None:
    return next(filter(None, values), None)
