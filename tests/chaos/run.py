"""One run: load, faults, drain, check."""

import random
import time
from contextlib import suppress

from stream.kafka.progress import read_progress
from tests.chaos.checker import check
from tests.chaos.downstream import check_downstream
from tests.chaos.faults import FAULTS
from tests.chaos.load import Load
from tests.support.system import eventually

_DRAIN_SECONDS = 600


def shuffled_faults(count, seed):
    """Every kind once before any comes again."""
    chance, names = random.Random(seed), []
    while len(names) < count:
        names += chance.sample(list(FAULTS), len(FAULTS))
    return names[:count]


def run_chaos(cluster, faults, *, episodes, rate, seed, say=print):
    """The load goes on until the faults are over and at least `episodes` have been sent."""
    chance, load = random.Random(seed), Load(cluster.settings, cluster.folder, seed, rate)
    load.start()
    for number, name in enumerate(faults, 1):
        cluster.until_working()
        say(f"{number:3} {name} (at episode {load.episodes:,})")
        FAULTS[name](cluster, chance)
    cluster.until_working()
    while load.episodes < episodes:
        cluster.check_running()
        time.sleep(0.2)
    load.finish()

    with suppress(AssertionError):  # If it never drains, the checker says what is missing.
        for _ in range(2):  # Once more, for a commit whose markers were still being written.
            eventually(lambda: cluster.system.operate(is_drained), _DRAIN_SECONDS)
    cluster.check_running()
    counts = check(cluster.settings, cluster.system.topics, load)
    counts.update(check_downstream(cluster))
    return counts, load


async def is_drained(deployment):
    """The workers' committed progress is at the end of their input, and of what they forwarded."""
    topics, log = deployment.topics, deployment.log
    positions = {}
    for partition in deployment.partitions(topics.progress):
        positions |= await read_progress(log, partition)
    held = await log.spans(deployment.partitions(topics.episodes) + deployment.partitions(topics.forwarded))
    return all(each in positions and positions[each].offset >= span.end for each, span in held.items())
