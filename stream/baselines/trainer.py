"""The trainer builds a tenant's next baseline when it is due."""

import os
import time
from collections.abc import Mapping
from functools import partial

import structlog
from msgspec.structs import replace
from prometheus_client import Gauge

from stream.baselines.active import (
    activate,
    active_entry,
    catalog_state,
    flagged_share_since,
    is_drifting,
    new_activations,
)
from stream.baselines.from_history import HistoryPass, TrainingRequest, share_passes
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.catalog import Catalog
from stream.runtime.kafka.feedback import FeedbackLog
from stream.runtime.probes import counter
from stream.runtime.redis.history_index import Totals
from stream.runtime.service import PollBudget, Service, alongside
from stream.schema.internal import Activation, StoredBaseline
from stream.scoring.baseline import PROVISIONAL_BELOW, Baseline
from stream.scoring.engine import Engine
from stream.scoring.training.schedule import LastTraining, is_due, is_far_poorer, labels_are_due

_POLL_SECONDS, _PRUNE_SECONDS = 0.5, 3600
_PART = "training"
_REASONS = "first", "requested", "unusable", "scheduled", "feedback", "drift"

logger = structlog.get_logger()

# No label holds a tenant's name.
TRAININGS = counter("surprise_trainings", "Baselines trained.", reason=_REASONS)
TENANTS = Gauge("surprise_tenants", "Tenants that have sent episodes.")
BASELINE_AGE = Gauge(
    "surprise_baseline_age_seconds", "Age of the oldest active baseline with newer episodes."
)
DRIFTING = Gauge("surprise_drifting_tenants", "Tenants whose flagged share stays far from its target.")
DRIFT = Gauge("surprise_flagged_share_drift", "The largest flagged share since a baseline, over its target.")


def _report_tenants(catalog: Catalog, totals: Mapping[str, Totals], target_share: float) -> None:
    age = share = drifting = 0.0
    for tenant, last in catalog.activations.items():
        if (total := totals.get(tenant)) and total.seen > last.seen:
            age = max(age, time.time() - last.at)
            if total.seen - last.seen >= PROVISIONAL_BELOW and (stored := active_entry(catalog, tenant)):
                share = max(share, flagged_share_since(last, total) or 0)
                drifting += is_drifting(stored, last, total, target_share)
    TENANTS.set(len(totals))
    BASELINE_AGE.set(age)
    DRIFT.set(share / target_share)
    DRIFTING.set(drifting)


class Trainer:
    def __init__(self, service: Service, deployment: Deployment, feedback: FeedbackLog) -> None:
        self._service, self._deployment, self._feedback = service, deployment, feedback
        self._catalog, self._settings = deployment.catalog, service.settings
        self._engine = Engine(service.settings)
        self._verified: dict[str, StoredBaseline] = {}
        self._outlines: dict[str, Baseline] = {}
        # The totals at which a tenant's history gave no baseline. It is tried again once they change.
        self._failed_at: dict[str, Totals] = {}
        self._budget = PollBudget()
        self._beat = partial(service.beat, _PART)

    async def step(self) -> None:
        if not self._budget.allows_poll:
            return
        await self._verify_new_baselines()
        with self._budget.polling():
            totals = await self._deployment.index.totals()
            _report_tenants(self._catalog, totals, self._settings.flagged_share)
            due = {name: reason for name, total in totals.items() if (reason := self._reason(name, total))}
        for tenants in share_passes({tenant: totals[tenant].seen for tenant in due}):
            await self._train({tenant: due[tenant] for tenant in tenants}, totals)

    async def prune_index(self) -> None:
        deployment = self._deployment
        for partition in deployment.partition_numbers:
            start = (await deployment.history.span(partition)).start
            await deployment.index.forget_before(partition, deployment.layout.log_id, start)

    async def _verify_new_baselines(self) -> None:
        """Read each active baseline once, which also finds those that are damaged."""
        entries = (active_entry(self._catalog, tenant) for tenant in self._catalog.activations)
        new = [each for each in entries if each and self._verified.get(each.tenant) is not each]
        if new:
            async for outline in self._deployment.baselines.outlines(new):
                self._outlines[outline.tenant] = outline
                self._beat()
            self._verified.update((each.tenant, each) for each in new)

    def _reason(self, tenant: str, total: Totals) -> str | None:
        """Return the reason why the tenant is due a baseline, if it is."""
        last, request = self._catalog.activations.get(tenant), self._catalog.requests.get(tenant)
        has_changed = self._failed_at.get(tenant) != total
        if last is None:
            return "first" if has_changed and (request or is_due(None, total.seen, time.time())) else None
        if request and request.id != last.answered_request:
            return "requested"
        stored = active_entry(self._catalog, tenant)
        if stored is None or stored in self._deployment.baselines.unreadable:
            return "unusable" if has_changed else None
        # A rebuilt Redis counts only what retention has left.
        schedule = LastTraining(last.seen if last.seen <= total.seen else 0, stored.episode_count, last.at)
        if is_due(schedule, total.seen, time.time(), self._settings.retrain_days):
            return "scheduled"
        if self._has_enough_new_labels(last):
            return "feedback"
        if is_drifting(stored, last, total, self._settings.flagged_share):
            flagged, scored = total.flagged - last.flagged, total.seen - last.seen
            logger.warning("drifting", tenant=tenant, flagged=flagged, of=scored)
            return "drift"
        return None

    def _has_enough_new_labels(self, last: Activation) -> bool:
        if last.feedback_offset >= self._feedback.offset:
            return False
        new = self._feedback.count_since(last.tenant, last.feedback_offset)
        total = self._feedback.count_since(last.tenant, 0)
        return labels_are_due(new, total, time.time() - last.at, self._settings.retrain_days)

    async def _train(self, reasons: Mapping[str, str], totals: Mapping[str, Totals]) -> None:
        deployment, began = self._deployment, time.monotonic()
        activations = await new_activations(deployment, reasons)
        await self._feedback.catch_up()
        before = {tenant: catalog_state(self._catalog, tenant) for tenant in reasons}
        jobs = {
            tenant: TrainingRequest(await self._current(tenant), self._feedback.labels(tenant))
            for tenant in reasons
        }
        found = dict.fromkeys(reasons, 0)
        async for baseline in HistoryPass(deployment, self._engine, jobs, self._beat).baselines():
            tenant, reason = baseline.tenant, reasons[baseline.tenant]
            found[tenant] = baseline.episode_count
            await self._catalog.catch_up()
            # An erasure, a rollback or another trainer may have come in between.
            is_current = catalog_state(self._catalog, tenant) == before[tenant]
            if is_current and _may_replace(baseline, jobs[tenant].current, reason):
                await activate(deployment, baseline, activations[tenant], reason)
                _record_training(baseline, reason, time.monotonic() - began)
        for tenant, episodes in found.items():
            if catalog_state(self._catalog, tenant) == before[tenant]:
                self._failed_at[tenant] = totals[tenant]
                await self._keep(jobs[tenant].current, activations[tenant], reasons[tenant], episodes)

    async def _current(self, tenant: str) -> Baseline | None:
        """Return the baseline that workers use, which is an earlier one where the active one is damaged."""
        stored, outline = active_entry(self._catalog, tenant), self._outlines.get(tenant)
        if stored and outline and outline.version == stored.version:
            return outline
        return await self._deployment.baselines.active(tenant)

    async def _keep(
        self, current: Baseline | None, activation: Activation, reason: str, episodes: int
    ) -> None:
        """Activate the current version again, so that the next attempt waits until it is due."""
        logger.warning(
            "too little history for a new baseline",
            tenant=activation.tenant,
            reason=reason,
            episodes=episodes,
            fix="`baseline refresh` trains on what there is, and `send --backfill` adds more",
        )
        if kept := current or self._catalog.activations.get(activation.tenant):
            await self._catalog.put(replace(activation, version=kept.version))


def _may_replace(new: Baseline, current: Baseline | None, reason: str) -> bool:
    """Tell whether `new` may replace `current`. Unless it was requested, it must not have far fewer episodes.

    The history topic may hold far less than the current baseline was trained on.
    """
    return not current or reason == "requested" or not is_far_poorer(new.episode_count, current.episode_count)


def _record_training(baseline: Baseline, reason: str, seconds: float) -> None:
    TRAININGS.labels(reason).inc()
    logger.info(
        "trained",
        tenant=baseline.tenant,
        version=baseline.version,
        reason=reason,
        episodes=baseline.episode_count,
        labels=baseline.label_count,
        seconds=round(seconds, 1),
    )


async def run_trainer(service: Service) -> None:
    # Where it shares cores with a worker, scoring comes first.
    os.nice(10)
    async with service.connected() as deployment:
        feedback = FeedbackLog(service.settings, deployment.log)
        trainer = Trainer(service, deployment, feedback)
        async with alongside(feedback.follow(), service.repeat("index", _PRUNE_SECONDS, trainer.prune_index)):
            await service.repeat(_PART, _POLL_SECONDS, trainer.step)
