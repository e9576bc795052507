"""A trace's steps as episodes: a run's request, each tool result, and the run's answer.

A span is exported when it ends, so children arrive before their parents, and often in an earlier export.
Each step is settled as soon as no later span could change what it gives, and waits until then.
"""

from bisect import bisect_left
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from stream.ingest.loose_json import cut, present
from stream.ingest.otlp.steps import SpanStep, ToolResult
from stream.ingest.otlp.tree import (
    REQUEST,
    SpanEpisode,
    ToolSpans,
    Tree,
    is_fully_named,
    named_agent,
    reaches_root,
    same_calls,
)

Lineage = list[SpanStep]
# Agents that run in parallel put their model calls between a tool call and the one that reports it.
_MOST_CALLS_AHEAD = 8


class Expected(NamedTuple):
    """What may still arrive for a trace."""

    spans: bool = False
    # Log records, for the spans that came last and for those that came first.
    logs: bool = False
    first_logs: bool = False


class Pass:
    """A pass visits a trace's unsettled steps once. Each `_settle` method returns False to keep waiting."""

    def __init__(self, tree: Tree, expected: Expected, skipped: Counter[str]) -> None:
        self._tree, self._expected, self._skipped = tree, expected, skipped
        # The sort is stable, so children, which are exported first, stay before a parent that ends with them.
        self._steps = sorted(tree.steps.values(), key=lambda step: step.end_ns)
        self._kinds = {step.kind for step in self._steps}
        self._askers = [step for step in self._steps if step.gave_request]
        # The steps whose request has been given, by themselves or by a descendant.
        self._asked = {id(each) for step in self._askers for each in tree.lineage(step)}
        self.found: list[SpanEpisode] = []
        self.changed: list[SpanStep] = []

    def run(self) -> None:
        for inner, outer in same_calls(self._tree):
            self._merge(inner, outer)
        lineages = [self._tree.lineage(step) for step in self._steps if not step.settled]
        ready = [lineage for lineage in lineages if self._settle_request(lineage)]
        if self._expected.first_logs and not self._askers and any(s.lacks_messages for s in self._steps):
            return  # The request may yet come as a log record, and should go first.
        # A run's outcome depends on what its tools and inner runs have given.
        for lineage in sorted(ready, key=lambda each: (each[0].kind != "tool", -len(each))):
            step = lineage[0]
            if step.kind == "tool":
                step.settled = self._settle_tool(lineage)
            else:
                step.settled = self._settle_results(lineage) and self._settle_outcome(lineage)
            if step.settled:
                step.tool = None
                self._skipped.update("result_without_span" for _ in filter(self._spans.ignore, step.results))
                self.changed.append(step)

    def _merge(self, inner: SpanStep, outer: SpanStep) -> None:
        """Leave a call to its outer span, which knows the agent, unless the inner one has given it."""
        if inner.gave_call and not outer.settled:
            dropped, outer.gave_call = outer, True
        elif inner.settled:
            return
        else:
            dropped = inner
            knows_more = (outer.open_call and not inner.open_call) or inner.call_failed > outer.call_failed
            if knows_more and not outer.settled:
                outer.tool, outer.call_failed, outer.open_call = inner.tool, inner.call_failed, None
                self.changed.append(outer)
        dropped.settled, dropped.tool = True, None
        self._skipped["repeat"] += 1
        self.changed.append(dropped)

    def _settle_request(self, lineage: Lineage) -> bool:
        """Emit the request of the step's run, unless that has been done."""
        step, scope = lineage[0], self._scope(lineage)
        if not step.request or scope is None or id(scope) in self._asked:
            return True
        if not self._is_named(lineage):
            return False
        if not reaches_root(lineage) and not self._starts_a_turn(lineage):
            if self._expected.spans:
                return False
            if step.kind == "model" and self._askers:
                return True
        carriers = sorted((each for each in self._tree.work_of(scope) if each.request), key=_start)
        # The first model call names the episode, because it is there whether or not the run has ended.
        asker = next((each for each in carriers if each.kind == "model"), step)
        asker.gave_request = True
        self.changed.append(asker)
        self._askers.append(asker)
        self._asked.update(map(id, self._tree.lineage(asker)))
        fields = {
            "content": scope.request or (carriers or [step])[0].request,
            "role": "user",
            "context": "user",
            # After a handoff, an agent knows what only another's episodes show.
            "run_instructions": asker.instructions or None if len(self._agents) <= 1 else None,
        }
        self.found.append(self._tree.episode(asker, fields, _start(scope), REQUEST))
        return True

    def _scope(self, lineage: Lineage) -> SpanStep | None:
        """Return the outermost run that contains a step or, without runs, a chain or a model call."""
        if any(step.kind == "tool" for step in lineage):
            return None
        outermost = {step.kind: step for step in lineage}
        if "run" in outermost:
            return outermost["run"]
        if lineage[0].kind == "model" and "run" in self._kinds and reaches_root(lineage):
            return None  # It is a guardrail or a title beside the run.
        return outermost.get("chain") or outermost.get("model")

    def _starts_a_turn(self, lineage: Lineage) -> bool:
        """Return whether a request cannot be a sub-agent's, and so can be emitted before the root arrives."""
        step, agent = lineage[0], named_agent(lineage)
        if step.kind == "chain" or agent is None:
            return False
        return not self._askers or any(
            each.kind == "run" and each.own.agent == agent and each.end_ns <= step.start_ns
            for each in self._tree.lineage(self._askers[-1])
        )

    def _settle_tool(self, lineage: Lineage) -> bool:
        step = lineage[0]
        if not self._is_named(lineage):
            return False
        # An MCP server's span gives its client's a moment to arrive, and a client's waits for a result.
        may_be_repeated = step.mcp_parent_id and not step.parent_id
        if self._expected.logs and (may_be_repeated or (step.mcp_parent_id is not None and step.open_call)):
            return False
        fields = step.tool or {}
        if call := step.open_call:
            after = bisect_left(self._told, step.end_ns, key=lambda each: each.end_ns)
            told = self._told[after : after + _MOST_CALLS_AHEAD]
            if result := self._take_result(call, told):
                fields = result.episode()
            elif self._has_text and not told and not self._has_ended(lineage):
                return False
        step.gave_call = True
        self.found.append(self._tree.episode(step, fields, step.end_ns))
        return True

    def _take_result(self, call: ToolResult, told: list[SpanStep]) -> ToolResult | None:
        """Remove and return a call's result. Match by id or else by name, as a span's call id may differ."""
        held = [(model, result) for model in told for result in model.results]
        matches = [pair for pair in held if call.call_id and pair[1].call_id == call.call_id]
        for model, result in matches or [pair for pair in held if pair[1].name == call.name]:
            model.results.remove(result)
            self.changed.append(model)
            arguments = call.arguments or result.arguments
            return replace(result, name=call.name, arguments=arguments, failed=call.failed or result.failed)
        return None

    def _settle_results(self, lineage: Lineage) -> bool:
        """Emit the tool results in a model's messages that have no span."""
        step = lineage[0]
        wanted = {number: each for number, each in enumerate(step.results) if self._spans.lack(each)}
        # Exports can overtake each other, so a run's tool spans get a moment to arrive.
        is_bare = reaches_root(lineage) and all(each.kind == "model" for each in lineage)
        if wanted and not (is_bare or self._has_ended(lineage)):
            return False
        for number, result in wanted.items():
            if result.call_id is None or (result.call_id, result.text) not in self._given_results:
                self._given_results.add((result.call_id, result.text))
                self.found.append(self._tree.episode(step, result.episode(), _start(step), f"-tool-{number}"))
        return True

    def _settle_outcome(self, lineage: Lineage) -> bool:
        """Emit a run's answer or failure, unless a run inside it has done so."""
        step, is_run = lineage[0], lineage[0].kind == "run"
        if not is_run and self._scope(lineage) is not step:
            return True
        if not (self._is_named(lineage) if is_run else reaches_root(lineage) or not self._expected.spans):
            return False
        work = sorted(self._tree.work_of(step), key=lambda each: each.end_ns)
        if self._expected.logs and any(not each.settled and (each.tool or each.results) for each in work):
            return False
        if step.kind == "chain" and all(each.kind in ("chain", "other") for each in work):
            return True  # It only formats a prompt or parses a reply.
        answer = step.answer or next((each.answer for each in reversed(work) if each.answer), "")
        if _repeats(step, answer, [each for each in work if each.gave_outcome]):
            return self._skip(step, "repeated_answer")
        if not (answer or step.error):
            if self._expected.logs:
                return False
            if not is_run or self._has_text:
                return self._skip(step, "run_without_answer")
        step.gave_outcome, step.answer = True, answer
        self.found.append(self._tree.episode(step, _outcome(step), max(s.end_ns for s in (step, *work[-1:]))))
        return True

    def _skip(self, step: SpanStep, reason: str) -> bool:
        if step.kind == "run":  # Other spans were counted when they were read.
            self._skipped[reason] += 1
        return True

    def _is_named(self, lineage: Lineage) -> bool:
        return not self._expected.spans or reaches_root(lineage) or is_fully_named(lineage)

    def _has_ended(self, lineage: Lineage) -> bool:
        return not self._expected.spans or (reaches_root(lineage) and not self._expected.logs)

    @cached_property
    def _spans(self) -> ToolSpans:
        return ToolSpans(step for step in self._steps if step.kind == "tool")

    @cached_property
    def _agents(self) -> set[str | None]:
        return {step.own.agent for step in self._steps} - {None}

    @cached_property
    def _told(self) -> list[SpanStep]:
        return [step for step in self._steps if step.results]

    @cached_property
    def _given_results(self) -> set[tuple[str | None, str]]:
        """Return the results already emitted, since a retry or a span's log record repeats them."""
        return {(each.call_id, each.text) for step in self._told if step.settled for each in step.results}

    @cached_property
    def _has_text(self) -> bool:
        return any(step.request or step.answer for step in self._steps)


def _repeats(run: SpanStep, answer: str, inner: list[SpanStep]) -> bool:
    """Return whether the runs inside a run have already reported how it ended."""
    if run.error:
        return any(each.error and run.own.agent in (None, each.own.agent) for each in inner)
    is_wrapper = run.kind != "run" or not (run.own.agent and run.answer)
    return any(is_wrapper or each.answer == answer for each in inner)


def _outcome(run: SpanStep) -> dict[str, Any]:
    content = f"{run.name} -> failed: {run.error} {run.answer}" if run.error else run.answer or run.name
    trace = present({"success": run.error is None, "error_message": run.error})
    return {"content": cut(content.strip()), "role": "assistant", "context": "invoke_agent", "trace": trace}


def _start(step: SpanStep) -> int:
    return step.start_ns or step.end_ns
