"""Baselines past the memory of the cache come from local disk, and those in Kafka are read together."""

import tempfile

import numpy as np
import pytest
from msgspec.structs import replace

from stream import Scorer, train
from stream.baselines.active import publish_baselines
from stream.runtime.kafka import baseline_cache, log
from stream.runtime.kafka.baseline_cache import BaselineCache, with_exemplars
from stream.runtime.kafka.baselines import BaselineStore, _entry
from stream.scoring.baseline import encode_baselines
from tests.support.episodes import make_episodes
from tests.support.system import changed


@pytest.fixture(scope="module")
def baseline():
    return train(make_episodes(250, dimension=512))[0]


def fill(cache, baseline, tenants, version="v1"):
    size, copies = len(encode_baselines([baseline])), {}
    for number in range(tenants):
        copy = replace(baseline, tenant=f"t{number}", version=version)
        copies[stored := _entry(copy, [number], None)] = copy
        cache.put(stored, copy, size)
    return copies


def test_every_baseline_past_the_memory_comes_back_whole_and_scores_the_same(baseline):
    cache = BaselineCache(1_000_000, 10**9)
    copies = fill(cache, baseline, 40)
    for stored, copy in [*copies.items()] * 2:
        assert encode_baselines([with_exemplars(cache.get(stored))]) == encode_baselines([copy])
    assert not cache.get(stored).reference.vectors.flags.owndata
    episodes = make_episodes(50, dimension=512, seed=1, tenant=stored.tenant)
    scored = Scorer([cache.get(stored)]).score(episodes).scored
    assert scored == Scorer([copy]).score(episodes).scored
    assert cache.get(stored).reference.exemplars[np.intp(249)] == copy.reference.exemplars[249]


@pytest.mark.parametrize("why", ["no disk is allowed", "no folder can be written"])
def test_without_a_disk_tenants_that_take_turns_still_hit(baseline, why, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    size = len(encode_baselines([baseline]))
    cache = BaselineCache(30 * size, 0 if why == "no disk is allowed" else 10**9)
    copies, hits = fill(cache, baseline, 36), 0
    for stored, copy in [*copies.items()] * 5:
        if cache.get(stored):
            hits += 1
        else:
            cache.put(stored, copy, size)
    assert 0.5 < hits / (36 * 5) < 30 / 36


def test_old_versions_give_their_disk_back_and_one_in_use_stays_readable(baseline, monkeypatch):
    size = len(encode_baselines([baseline]))
    monkeypatch.setattr(baseline_cache, "_FILE_BYTES", 5 * size)
    cache = BaselineCache(1, 25 * size)
    first = fill(cache, baseline, 10)
    stored = next(iter(first))
    in_use = cache.get(stored)
    for version in range(2, 12):
        newest = fill(cache, baseline, 10, f"v{version}")
    assert all(cache.get(each) for each in newest)
    assert cache.get(stored) is None
    assert encode_baselines([with_exemplars(in_use)]) == encode_baselines([first[stored]])


async def test_a_batchs_misses_share_one_consumer_and_are_not_read_again(deployment, baseline, monkeypatch):
    await publish_baselines(deployment.settings, [replace(baseline, tenant=f"t{each}") for each in range(40)])
    await deployment.catalog.catch_up()
    store = BaselineStore(
        changed(deployment.settings, baseline_memory_mb=1), deployment.log, deployment.catalog
    )
    opened, consumer = [], log._consumer
    monkeypatch.setattr(log, "_consumer", lambda *given: opened.append(1) or consumer(*given))
    wanted = [f"t{each}" for each in range(39, 0, -2)]
    for _ in range(3):
        found = await store.active_for([*wanted, "unknown"])
        assert {name: each.tenant for name, each in found.items()} == dict(zip(wanted, wanted, strict=True))
    assert len(opened) == 1
