"""Baselines trained from the history topic, for the trainer and for `baseline switch`.

Several tenants share one pass over the topic. Their episodes go through a spool, as those of `train` do, so
the order in which they were sent does not matter.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from msgspec.structs import replace

from stream.baselines.active import activate, active_outlines, catalog_state, find_version, new_activations
from stream.errors import SurpriseError
from stream.library.spool import Spool
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.baselines import outline_of
from stream.runtime.kafka.feedback import FeedbackLog, LabelledEpisodes, key_of
from stream.runtime.kafka.log import OffsetRange
from stream.schema.episode import AcceptedEpisode
from stream.schema.feedback import Labels
from stream.scoring.baseline import Baseline, switched_to
from stream.scoring.engine import Engine
from stream.scoring.spaces import Space, space_of
from stream.scoring.training.sample import SAMPLE_SIZE, may_be_labelled
from stream.scoring.training.schedule import DayCounts, range_start
from stream.scoring.training.train import Training

# A tenant with more history than this is put in order one full spool at a time.
_SPOOL_BYTES = 1024**3
# So many episodes fit one spool even at 3,072 dimensions.
_EPISODES_A_PASS = 60_000
_EPOCH = date(1970, 1, 1)


class TrainingRequest(NamedTuple):
    """A request holds what one tenant's training needs besides its history."""

    current: Baseline | None  # Its outline is enough.
    labels: Labels


def share_passes(episode_counts: Mapping[str, int]) -> Iterator[list[str]]:
    """Put tenants in groups whose history should fit one spool, the smallest first."""
    group: list[str] = []
    episodes = 0
    for tenant, count in sorted(episode_counts.items(), key=lambda pair: pair[1]):
        if group and episodes + count > _EPISODES_A_PASS:
            yield group
            group, episodes = [], 0
        group.append(tenant)
        episodes += count
    if group:
        yield group


class HistoryPass:
    """A pass reads the history topic once for some tenants. It calls `beat` after each batch, for health."""

    def __init__(
        self,
        deployment: Deployment,
        engine: Engine,
        jobs: Mapping[str, TrainingRequest],
        beat: Callable[[], None],
    ) -> None:
        self._deployment, self._engine, self._jobs, self._beat = deployment, engine, jobs, beat
        self._trainings: dict[str, Training] = {}
        self._indexed_days: defaultdict[str, Counter[int]] = defaultdict(Counter)

    async def baselines(self) -> AsyncIterator[Baseline]:
        """Yield a baseline for each tenant that has an episode to train on."""
        spool, is_whole = Spool(), True
        async for episodes in self._episodes():
            for episode in episodes:
                spool.add(episode, pinned=self._has_label(episode))
            if spool.size > _SPOOL_BYTES:
                for tenant in spool.counts():
                    await self._add(tenant, spool, self._indexed_days[tenant])
                spool, is_whole = Spool(), False
        spooled = spool.counts()
        for tenant in self._jobs:
            if tenant in spooled:
                # The index also counts what has been erased, so the spool's counts are better.
                await self._add(tenant, spool, spool.days(tenant) if is_whole else self._indexed_days[tenant])
            if (training := self._trainings.pop(tenant, None)) and training.episode_count:
                yield await asyncio.to_thread(training.fit)
                self._beat()

    async def _episodes(self) -> AsyncIterator[list[AcceptedEpisode]]:
        """Yield the tenants' history, and then the labelled episodes that retention has removed from it."""
        catalog = self._deployment.catalog
        erased_through = catalog.erased_through
        labelled: dict[bytes, AcceptedEpisode] = {}
        async for episodes in self._history():
            labelled |= {key_of(each): each for each in episodes if self._has_label(each)}
            yield episodes
        copies = LabelledEpisodes(self._deployment.settings, self._deployment.log)
        stored = await copies.read(self._jobs)
        kept = {key_of(each): each for each in stored.values() if self._has_label(each)}
        added = [episode for key, episode in labelled.items() if key not in kept]
        await copies.write(added, [key for key, each in stored.items() if not self._has_label(each)])
        await catalog.catch_up()
        # An erasure that ran during this pass could not see what has just been added.
        for erasure in catalog.erasures_after(erased_through):
            await copies.write([], await copies.covered_by(erasure))
        yield [episode for key, episode in kept.items() if key not in labelled]

    def _has_label(self, episode: AcceptedEpisode) -> bool:
        return may_be_labelled(episode, self._jobs[episode.tenant].labels)

    async def _history(self) -> AsyncIterator[list[AcceptedEpisode]]:
        deployment, starts = self._deployment, {}
        for partition in deployment.partition_numbers:
            days, complete_to = await deployment.index.read(partition, deployment.layout.log_id, self._jobs)
            # What the index has not reached is read too, so a Redis that is being rebuilt hides nothing.
            starts[partition] = min([complete_to, *(held.start for held in days.values())])
            for (tenant, day), held in days.items():
                self._indexed_days[tenant][(day - _EPOCH).days] += held.episodes
        for partition, start in starts.items():
            span = await deployment.history.span(partition)
            async for batch in deployment.history.read(
                partition, OffsetRange(max(start, span.start), span.end)
            ):
                self._beat()
                yield [episode for episode in batch.episodes if episode.tenant in self._jobs]

    async def _add(self, tenant: str, spool: Spool, days: DayCounts) -> None:
        (current, labels), settings = self._jobs[tenant], self._deployment.settings
        if tenant not in self._trainings:
            space = (current and current.space) or spool.commonest_space(tenant)
            retired = current.retired_spaces if current else ()
            self._trainings[tenant] = Training(tenant, space, settings, labels, retired)
        since = range_start(days, settings.training_days, first=current is None)
        embed_since = spool.start_of_newest(tenant, SAMPLE_SIZE)
        for batch in spool.read(tenant, since):
            await asyncio.to_thread(self._add_batch, tenant, list(batch.values()), embed_since)
            self._beat()

    def _add_batch(self, tenant: str, episodes: Sequence[AcceptedEpisode], embed_since: float) -> None:
        """Add episodes to a tenant's training.

        After a switch to one of our models, the newest texts and the labelled ones are embedded anew.
        """
        current, labels = self._jobs[tenant]
        if current and current.retired_spaces:
            texts = {
                row: replace(each, embedding=None, embedding_model=None)
                for row, each in enumerate(episodes)
                if space_of(each) != current.space
                and (each.created_at.timestamp() >= embed_since or may_be_labelled(each, labels))
            }
            self._engine.embed(list(texts.values()), {tenant: current})
            embedded = {row: each for row, each in texts.items() if each.embedding}
            episodes = [embedded.get(row, each) for row, each in enumerate(episodes)]
        self._trainings[tenant].add(episodes)


async def tenants_on_other_embedders(deployment: Deployment, engine: Engine, space: Space) -> list[str]:
    return [
        tenant
        for tenant, baseline in (await active_outlines(deployment)).items()
        if baseline.space and baseline.space != space and engine.embedders.can_embed(baseline.space)
    ]


async def switch_model(
    deployment: Deployment, engine: Engine, tenants: Sequence[str], space: Space
) -> AsyncIterator[Baseline]:
    """Activate and yield each tenant's first baseline for `space`. The old one scores until then.

    For one of our own models it is trained on the texts in history. Otherwise it starts without vectors.
    """
    totals = await deployment.index.totals(tenants)
    feedback = FeedbackLog(deployment.settings, deployment.log)
    for group in share_passes({tenant: totals[tenant].seen if tenant in totals else 0 for tenant in tenants}):
        activations = await new_activations(deployment, group)
        await feedback.catch_up()
        erased_at = {tenant: catalog_state(deployment.catalog, tenant)[1] for tenant in group}
        jobs = {
            tenant: TrainingRequest(
                outline_of(await _without_vectors(deployment, tenant, space)), feedback.labels(tenant)
            )
            for tenant in group
        }
        if engine.embedders.can_embed(space):
            async for baseline in HistoryPass(deployment, engine, jobs, lambda: None).baselines():
                await deployment.catalog.catch_up()
                if catalog_state(deployment.catalog, baseline.tenant)[1] != erased_at[baseline.tenant]:
                    raise SurpriseError(f"Data of {baseline.tenant!r} was erased meanwhile. Run this again.")
                await activate(deployment, baseline, activations.pop(baseline.tenant), "switch")
                yield baseline
        for tenant, activation in activations.items():
            await deployment.catalog.catch_up()
            baseline = await _without_vectors(deployment, tenant, space)
            await activate(deployment, baseline, activation, "switch")
            yield baseline


async def _without_vectors(deployment: Deployment, tenant: str, space: Space) -> Baseline:
    current = await deployment.baselines.load(find_version(deployment, tenant, None))
    if current.space == space:
        raise SurpriseError(f"Tenant {tenant!r} already has {space}.")
    return switched_to(current, space)
