"""Which baseline a tenant is scored with, how that is changed, and how well it still fits."""

import time
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice

from aiokafka import TopicPartition
from msgspec import Struct
from msgspec.structs import replace

from stream.errors import SurpriseError
from stream.runtime.deployment import Deployment, open_deployment
from stream.runtime.kafka.baselines import KEPT_VERSIONS
from stream.runtime.kafka.catalog import Catalog
from stream.runtime.kafka.feedback import FeedbackLog
from stream.runtime.redis.history_index import Totals
from stream.schema.internal import Activation, Erasure, RefreshRequest, StoredBaseline
from stream.scoring.baseline import PROVISIONAL_BELOW, Baseline, FlagEstimate
from stream.scoring.training.erasure import without
from stream.scoring.training.schedule import has_drifted, labels_needed
from stream.settings import Settings

_PUBLISHED_TOGETHER = 32
_LEAST_WEIGHT_CHANGE = 0.005


async def new_activations(deployment: Deployment, tenants: Collection[str]) -> dict[str, Activation]:
    """Prepare each tenant's activation record from its current counts. The caller fills in the version."""
    totals = await deployment.index.totals(tenants)
    feedback = await deployment.log.span(TopicPartition(deployment.topics.feedback, 0))
    requests = deployment.catalog.requests
    return {
        tenant: Activation(
            tenant=tenant,
            version="",
            at=time.time(),
            seen=totals.get(tenant, Totals()).seen,
            flagged=totals.get(tenant, Totals()).flagged,
            feedback_offset=feedback.end,
            answered_request=requests[tenant].id if tenant in requests else None,
        )
        for tenant in tenants
    }


async def activate(
    deployment: Deployment,
    baseline: Baseline,
    activation: Activation | None = None,
    reason: str | None = None,
) -> None:
    """Store a baseline, make it the one that workers use, and delete the tenant's oldest versions."""
    tenant = baseline.tenant
    activations = {tenant: activation} if activation else await new_activations(deployment, [tenant])
    await _activate_all(deployment, [baseline], activations, reason)


async def publish_baselines(settings: Settings, baselines: Iterable[Baseline]) -> None:
    remaining = iter(baselines)
    async with open_deployment(settings) as deployment:
        while some := list(islice(remaining, _PUBLISHED_TOGETHER)):
            activations = await new_activations(deployment, [each.tenant for each in some])
            await _activate_all(deployment, some, activations, "published")


async def _activate_all(
    deployment: Deployment,
    baselines: Sequence[Baseline],
    activations: Mapping[str, Activation],
    reason: str | None,
) -> None:
    catalog, stored = deployment.catalog, await deployment.baselines.store(baselines, reason)
    await catalog.put(*stored, *(replace(activations[each.tenant], version=each.version) for each in stored))
    versions = (list(catalog.baselines[tenant].values()) for tenant in activations)
    await deployment.baselines.delete([each for own in versions for each in own[:-KEPT_VERSIONS]])


def active_entry(catalog: Catalog, tenant: str) -> StoredBaseline | None:
    activation = catalog.activations.get(tenant)
    return catalog.baselines.get(tenant, {}).get(activation.version) if activation else None


def catalog_state(catalog: Catalog, tenant: str) -> tuple[Activation | None, float]:
    """Return the tenant's activation and the time of its latest erasure.

    If either changes during training, as after a rollback or an erasure, the new baseline is out of date.
    """
    erased_at = max((each.at for each in catalog.erasures.values() if each.tenant == tenant), default=0)
    return catalog.activations.get(tenant), erased_at


async def active_outlines(
    deployment: Deployment, tenants: Iterable[str] | None = None
) -> dict[str, Baseline]:
    """Return the outline of each tenant's active baseline, which says its size and its model."""
    names = deployment.catalog.activations if tenants is None else tenants
    entries = (active_entry(deployment.catalog, tenant) for tenant in names)
    return {each.tenant: each async for each in deployment.baselines.outlines(list(filter(None, entries)))}


def find_version(deployment: Deployment, tenant: str, version: str | None) -> StoredBaseline:
    """Return the entry of `version`, or of the active one."""
    catalog = deployment.catalog
    if tenant not in catalog.activations:
        raise SurpriseError(f"Tenant {tenant!r} has no baseline. `baseline list` shows those that do.")
    version = version or catalog.activations[tenant].version
    if version not in catalog.baselines[tenant]:
        raise SurpriseError(
            f"Tenant {tenant!r} has no baseline {version!r}. `baseline list` shows its versions."
        )
    return catalog.baselines[tenant][version]


async def roll_back(deployment: Deployment, tenant: str, version: str | None) -> StoredBaseline:
    """Activate `version`, or the one before the active one."""
    target = find_version(deployment, tenant, version)
    if version is None:
        earlier = [
            each for each in deployment.catalog.baselines[tenant].values() if each.start < target.start
        ]
        if not earlier:
            raise SurpriseError(f"{target.version} is the oldest baseline of tenant {tenant!r}.")
        target = earlier[-1]
    await deployment.baselines.load(target)
    activation = (await new_activations(deployment, [tenant]))[tenant]
    await deployment.catalog.put(replace(activation, version=target.version))
    return target


async def request_refresh(deployment: Deployment, tenants: Iterable[str]) -> list[RefreshRequest]:
    requests = [RefreshRequest(tenant=tenant, id=uuid.uuid4().hex) for tenant in tenants]
    await deployment.catalog.put(*requests)
    return requests


def is_answered(catalog: Catalog, request: RefreshRequest) -> bool:
    activation = catalog.activations.get(request.tenant)
    return activation is not None and activation.answered_request == request.id


async def erase_baselines(deployment: Deployment, erasure: Erasure) -> int:
    """Delete the tenant's baselines, and return their number.

    If only an agent or a person is erased, a cleaned copy of the active baseline stays.
    """
    catalog, tenant = deployment.catalog, erasure.tenant
    await catalog.catch_up()
    kept = None
    is_partial = erasure.agent_id is not None or erasure.user_id is not None
    if is_partial and (active := await deployment.baselines.active(tenant)):
        cleaned = without(active, erasure.agent_id, erasure.user_id)
        if cleaned.version != catalog.activations[tenant].version:
            await activate(deployment, cleaned, catalog.activations[tenant])
        kept = cleaned.version
    else:
        await catalog.delete(
            each[tenant] for each in (catalog.activations, catalog.requests) if tenant in each
        )
    others = [each for version, each in catalog.baselines.get(tenant, {}).items() if version != kept]
    await deployment.baselines.delete(others)
    return len(others)


class TenantStatus(Struct, kw_only=True):
    version: str | None = None
    trained_at: datetime | None = None
    # It is first, requested, scheduled, feedback, drift, unusable, switch, backfill or published.
    reason: str | None = None
    episode_count: int = 0
    provisional: bool = True
    drifting: bool = False
    flagged_share: float | None = None  # Of the episodes scored since the baseline became active.
    target_share: float
    labels_used: int = 0  # Those whose episodes training found.
    labels_used_at: datetime | None = None
    labels_waiting: int  # Those given or withdrawn since the trainer last looked.
    labels_needed: int  # This many waiting labels make a baseline due.
    # Each signal's weight without the labels and with them, where the two differ.
    weight_changes: dict[str, tuple[float, float]] = {}
    estimate: FlagEstimate | None = None  # It takes 30 labels, five of them routine.


async def tenant_status(deployment: Deployment, feedback: FeedbackLog, tenant: str) -> TenantStatus:
    """Return a tenant's status. Kafka is read only at the first request for a baseline with labels."""
    activation, stored = deployment.catalog.activations.get(tenant), active_entry(deployment.catalog, tenant)
    status = TenantStatus(
        target_share=deployment.settings.flagged_share,
        labels_waiting=feedback.count_since(tenant, activation.feedback_offset if activation else 0),
        labels_needed=labels_needed(feedback.count_since(tenant, 0)),
    )
    if activation is None or stored is None:
        return status
    totals = (await deployment.index.totals([tenant])).get(tenant, Totals())
    status.version, status.reason = stored.version, stored.reason
    status.trained_at = datetime.fromtimestamp(stored.published_at, UTC)
    status.episode_count, status.provisional = stored.episode_count, stored.episode_count < PROVISIONAL_BELOW
    status.flagged_share = flagged_share_since(activation, totals)
    status.drifting = is_drifting(stored, activation, totals, status.target_share)
    if stored.label_count and (baseline := await deployment.baselines.active(tenant)):
        status.labels_used, status.labels_used_at = baseline.label_count, status.trained_at
        status.weight_changes = _weight_changes(baseline)
        status.estimate = baseline.calibration.estimate
    return status


def flagged_share_since(activation: Activation, totals: Totals) -> float | None:
    flagged, scored = totals.flagged - activation.flagged, totals.seen - activation.seen
    # A rebuilt Redis counts only what retention has left, which may be less than at the activation.
    return flagged / scored if 0 <= flagged <= scored and scored else None


def is_drifting(stored: StoredBaseline, activation: Activation, totals: Totals, target_share: float) -> bool:
    if flagged_share_since(activation, totals) is None:
        return False
    flagged, scored = totals.flagged - activation.flagged, totals.seen - activation.seen
    return has_drifted(flagged, scored, target_share, stored.flagged_share, stored.episode_count)


def _weight_changes(baseline: Baseline) -> dict[str, tuple[float, float]]:
    weights = baseline.calibration.weights
    return {
        name: (before, weights[name])
        for name, before in baseline.calibration.unlabelled_weights.items()
        if abs(weights[name] - before) >= _LEAST_WEIGHT_CHANGE
    }
