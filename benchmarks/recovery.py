"""What restoring a flushed Redis and erasing one person cost, as the history grows and the people stay."""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import redis

from benchmarks.public_sets import public_texts
from stream import train
from stream.admin.erase import erase
from stream.local.servers import LocalKafka, LocalRedis, free_port
from stream.settings import Settings
from tests.support.episodes import START
from tests.support.system import System, eventually, metric

_SENT_AT_ONCE, _PATIENCE_SECONDS = 20_000, 3_600


def messages(numbers, people):
    """People take turns, and each says the same three real texts, so that their memories stop growing."""
    texts = [each["content"] for each in public_texts().values()]
    return [
        {
            "id": f"m{number}",
            "agent_id": "desk",
            "user_id": f"user-{number % people}",
            "role": "user",
            "created_at": START + number / 100,
            "content": texts[number % (3 * people) % len(texts)],
        }
        for number in numbers
    ]


@contextmanager
def measured(what, **services):
    processes = {name: psutil.Process(each.pid) for name, each in services.items()}
    processes["this process"] = psutil.Process()
    began, before = time.monotonic(), {name: sum(each.cpu_times()[:2]) for name, each in processes.items()}
    yield
    cpu = [f"{name} {sum(each.cpu_times()[:2]) - before[name]:.2f}" for name, each in processes.items()]
    print(f"  {what}: {time.monotonic() - began:.1f} s; CPU seconds: {', '.join(cpu)}", flush=True)


def run(system, client, people, histories):
    system.publish(train(messages(range(2_000), people)))
    worker, api, sent = system.start("worker"), system.start("api"), 0

    def send_up_to(count):
        nonlocal sent
        for start in range(sent, count, _SENT_AT_ONCE):
            system.send(messages(range(start, min(start + _SENT_AT_ONCE, count)), people))
        sent = count
        wait_for(worker, "surprise_episodes_total")

    def wait_for(service, counter):
        eventually(lambda: time.sleep(0.2) or metric(service, counter) >= sent, _PATIENCE_SECONDS)

    for person, history in enumerate(histories, 1):
        send_up_to(history)
        wait_for(api, "surprise_analytics_episodes_total")
        megabytes = client.info("memory")["used_memory"] / 1e6
        print(f"{history:,} episodes of {people:,} people, {megabytes:.0f} MB in Redis")
        with measured("erasing one person", worker=worker, api=api):
            system.operate(lambda each, name=f"user-{person}": erase(each, "default", None, name))
        replayed = metric(worker, "surprise_replayed_episodes_total")
        with measured("from a flush to the next score", worker=worker):
            client.flushall()
            send_up_to(sent + 1)
        print(f"  episodes replayed: {metric(worker, 'surprise_replayed_episodes_total') - replayed:,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=20_000)
    parser.add_argument("--histories", type=int, nargs="+", default=[60_000, 210_000])
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalKafka(Path(folder, "kafka"), free_port()) as kafka,
        LocalRedis(Path(folder, "redis"), free_port()) as server,
        redis.Redis.from_url(server.url) as client,
    ):
        settings = Settings(kafka=kafka.address, redis=server.url, api_port=0, data_dir=folder)
        with System(settings, Path(folder), show_logs=False) as system:
            run(system, client, options.people, options.histories)


if __name__ == "__main__":
    main()
