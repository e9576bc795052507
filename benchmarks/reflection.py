"""What gating saves, and what the reflector costs.

python -m benchmarks.reflection avoided ../shared/data/tau_calls
python -m benchmarks.reflection cost
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.speed.rig import Rig
from benchmarks.speed.workload import Workload
from stream import Scorer, train
from stream.local.kafka import LocalKafka
from stream.local.ports import free_port
from stream.local.redis import LocalRedis
from tests.support.system import metric

EPISODES = 100_000


def avoided(folder):
    """Depths of the test episodes' ticks, with a baseline from the training episodes."""
    history, test = (
        [json.loads(line) for line in (folder / name).read_text().splitlines()]
        for name in ("train.jsonl", "test.jsonl")
    )
    failed = {each["id"] for each in test if each.get("trace", {}).get("success") is False}
    for name, changes in (("with traces", {}), ("text alone", {"trace": None})):
        scorer = Scorer(train(each | changes for each in history))
        ticks = scorer.score(each | changes for each in test).ticks
        depths = Counter(tick.reflection_depth for tick in ticks)
        caught = sum(tick.id in failed for tick in ticks if tick.reflection_depth != "none")
        print(
            f"{name}: {depths['none']} of {len(ticks)} avoided ({depths['none'] / len(ticks):.1%}), "
            f"{caught} of {len(failed)} failures reflected on, {dict(depths)}"
        )


def cost(rig):
    """CPU time of each service over the same backlog, one after the other, with no LLM."""
    with rig.system() as system:
        workload = Workload()
        system.publish(workload.baselines(system.settings))
        workload.publish(system.settings, EPISODES)
        _measure(system, "worker", ["surprise_episodes_total"])
        _measure(system, "reflector", ["surprise_reflections_avoided_total", "surprise_reflections_total"])


def _measure(system, name, counters):
    """From when the service is ready. What it had done by then counts as its start-up."""
    service, marks = system.start(name), []
    while not marks or sum(marks[-1][0]) < EPISODES:
        counts = [metric(service, counter) for counter in counters]
        marks.append((counts, sum(psutil.Process(service.pid).cpu_times()[:2])))
        time.sleep(0.5)  # Each scrape costs the service CPU too.
    service.stop()
    (before, began), (counts, ended) = marks[0], marks[-1]
    microseconds = (ended - began) / (EPISODES - sum(before)) * 1e6
    print(f"{name}: {microseconds:.0f} µs of CPU an episode;", dict(zip(counters, counts, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("avoided").add_argument("folder", type=Path)
    commands.add_parser("cost")
    arguments = parser.parse_args()
    if arguments.command == "avoided":
        avoided(arguments.folder)
    else:
        with (
            tempfile.TemporaryDirectory(prefix="surprise-bench-") as scratch,
            LocalKafka(Path(scratch, "kafka"), free_port()) as kafka,
            LocalRedis(Path(scratch, "redis"), free_port()) as redis,
        ):
            cost(Rig(kafka, redis, Path(scratch)))
