"""Measures speed on a local Kafka and Redis. It needs Linux, a quiet machine, and 10 GB of disk."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.speed import people, text, throughput
from benchmarks.speed.contenders import OURS, QUIX, Checkout
from benchmarks.speed.latency import latencies
from benchmarks.speed.memory import memory
from benchmarks.speed.plot import plot
from benchmarks.speed.rig import Rig, median
from benchmarks.speed.tenants import report_tenants
from benchmarks.speed.throughput import VARIANTS
from stream.local.servers import LocalKafka, LocalRedis, free_port


def print_rates(runs):
    """The ratios are to the first row."""
    ours = median(next(iter(runs.values())))
    print(
        "| | episodes/s (range) | CPU µs each | Kafka's | Redis's | our rate over this | its CPU over ours |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, rates in runs.items():
        rate, speeds = median(rates), [each.per_second for each in rates]
        print(
            f"| {name} | {rate.per_second:,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f}) "
            f"| {rate.cpu_microseconds:,.0f} | {rate.kafka_microseconds:.0f} | {rate.redis_microseconds:.0f} "
            f"| {ours.per_second / rate.per_second:.2f} "
            f"| {rate.cpu_microseconds / ours.cpu_microseconds:.2f} |"
        )


def report_rates(measure, rig, options):
    print_rates(runs := measure(rig, options))
    return runs


def report_variants(rig, options):
    print_rates(throughput.variants(rig, options))
    with threadpool_limits(1):
        cost = throughput.engine_microseconds(VARIANTS["1536 dimensions"], int(10_000 * options.scale))
    print(f"The library at 1536 dimensions: {cost:.0f} µs each")


def report_latency(rig, options):
    busy, idle = latencies(rig, options)
    print("| | p50 ms | p99 ms | worst | episodes |\n|---|---|---|---|---|")
    for load, runs in (("1,000 episodes/s", busy), ("after idling", idle)):
        for name, delays in runs.items():
            half, nearly_all, worst = np.percentile(delays, [50, 99, 100])
            print(f"| {name}, {load} | {half:.0f} | {nearly_all:.0f} | {worst:.0f} | {len(delays):,} |")
    return busy


def report_memory(rig, options):
    for name, figure in memory(rig, options.scale).items():
        print(f"{name}: {figure:,.0f}")


def print_comparisons(results, other):
    """Print one row for each pair of figures that was measured."""

    def cpu(rates):
        return median(rates).cpu_microseconds

    rows = [
        ("CPU µs for conversations", "conversations", cpu, OURS, other),
        ("CPU µs for plain text", "text", cpu, OURS, other),
        ("CPU µs with producers' vectors", "vectors", cpu, OURS, other),
        ("episodes/s with producers' vectors", "vectors", lambda rates: median(rates).per_second, OURS, QUIX),
        ("p99 ms at 1,000 episodes/s", "latency", lambda delays: np.percentile(delays, 99), OURS, other),
        ("CPU µs with two workers", "text", cpu, text.TWO_WORKERS, OURS),
        (f"CPU µs for {people.MANY}", "people", cpu, people.MANY, people.FEW),
    ]
    print("\n## comparisons\n| | figure | beside | its figure | ratio |\n|---|---|---|---|---|")
    for title, part, figure, first, second in rows:
        if second in (runs := results.get(part, {})):
            own, theirs = figure(runs[first]), figure(runs[second])
            print(f"| {title} | {own:,.0f} | {second} | {theirs:,.0f} | {own / theirs:.2f} |")


# Each prints its figures, and may return its runs by contender.
PARTS = {
    "conversations": partial(report_rates, text.conversations),
    "text": partial(report_rates, text.plain_text),
    "vectors": partial(report_rates, throughput.producers_vectors),
    "people": partial(report_rates, people.many_people),
    "latency": report_latency,
    "variants": report_variants,
    "tenants": report_tenants,
    "memory": report_memory,
}
BRIEF_PARTS = "conversations", "text", "vectors", "people", "latency"
PLOTTED = {"conversations": "Conversations", "text": "Plain text", "vectors": "Producers' vectors"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=PARTS, nargs="+", action="extend", help="the parts to run")
parser.add_argument("--brief", action="store_true", help="only what the last table compares, in shorter runs")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of episodes")
parser.add_argument("--quix-python", required=True, help="a Python with benchmarks/speed/quix.lock installed")
parser.add_argument("--against", type=Checkout, metavar="DIR", help="another checkout, as a contender")
parser.add_argument("--plot", type=Path)
arguments = parser.parse_args()

with (
    tempfile.TemporaryDirectory(prefix="surprise-bench-") as folder,
    LocalKafka(Path(folder, "kafka"), free_port(), properties={"log.segment.delete.delay.ms": 0}) as kafka,
    LocalRedis(Path(folder, "redis"), free_port()) as redis,
):
    rig, results = Rig(kafka, redis, Path(folder)), {}
    for part in arguments.only or (BRIEF_PARTS if arguments.brief else PARTS):
        print(f"\n## {part}", flush=True)
        began = time.monotonic()
        results[part] = PARTS[part](rig, arguments)
        print(f"It took {time.monotonic() - began:.0f} s.", flush=True)
print_comparisons(results, arguments.against and arguments.against.name)
if arguments.plot:
    plot({title: results[part] for part, title in PLOTTED.items() if part in results}, arguments.plot)
