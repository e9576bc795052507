"""The api's speed on both databases: `python -m benchmarks.analytics [backlog] [routes]`.

`backlog` counts what one worker has scored of real texts, and compares their rates. `routes` times each route
on a synthetic day of N episodes and on one of 10 N, each in a database of its own. Those days are written by
the api's own writer, without Kafka.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import numpy as np
import psutil
from xxhash import xxh32_intdigest

from benchmarks.public_sets import public_texts
from benchmarks.speed.workload import publish as publish_episodes
from stream import train
from stream.analytics import writer
from stream.analytics.entries import SCORED, TICK, EpisodeRow, TickRow
from stream.analytics.tables import Scope
from stream.analytics.totals import slot_counts
from stream.local.process import ChildProcess
from stream.local.servers import free_port
from stream.local.stack import local_stack
from stream.runtime.database import Database
from stream.schema.outputs import NoveltyBreakdown, Scored, Tick
from stream.services.worker.tuning import tune_for_batches
from stream.settings import Settings
from tests.api.harness import Api
from tests.support.databases import new_database
from tests.support.postgres import LocalPostgres
from tests.support.system import System, changed, eventually, metric

DAY = datetime(2026, 1, 1, tzinfo=UTC)
DATE = {"date": f"{DAY:%F}"}
INCIDENTS, USERS, SESSION_LENGTH = 30, 5_000, 20
TURNS, RUN, BATCH = 3, 8, 8_192
# Each kind of database, with a function that makes one of a given name.
Databases = dict[str, Callable[[str], str]]
# Each is given a random episode, and returns a route and its parameters.
QUERIES: dict[str, Callable[[dict[str, Any]], tuple[str, dict[str, Any]]]] = {
    "surprises": lambda _: ("/memory/surprises", DATE),
    "surprises, one agent": lambda _: ("/memory/surprises", DATE | {"agent_id": "agent-0"}),
    "surprises, min_novelty=0&limit=100": lambda _: (
        "/memory/surprises",
        DATE | {"min_novelty": 0, "limit": 100},
    ),
    "surprises, each incident once": lambda _: (
        "/memory/surprises",
        DATE | {"min_surprise": 0, "limit": 100, "each_incident_once": True},
    ),
    "days": lambda _: ("/memory/days", {"tz": "Asia/Kathmandu"}),
    "agents": lambda _: ("/agents", DATE),
    "novelty": lambda _: ("/agents/agent-0/novelty", {}),
    "incidents": lambda _: ("/memory/incidents", DATE),
    "sessions": lambda _: ("/memory/sessions", DATE),
    "episodes": lambda each: ("/memory/episodes", each["hour"]),
    "episodes, one agent": lambda each: ("/memory/episodes", each["hour"] | {"agent_id": "agent-0"}),
    "episodes, one incident": lambda each: ("/memory/episodes", each["hour"] | {"incident": "i0"}),
    "episodes, one person": lambda each: ("/memory/episodes", {"user_id": each["user_id"]}),
    "episodes, a common word": lambda each: ("/memory/episodes", each["hour"] | {"q": "billing"}),
    "episodes, a rare word": lambda each: ("/memory/episodes", {"q": f"change {each['number']}"}),
    "episodes, a person's word": lambda each: (
        "/memory/episodes",
        {"q": "billing", "user_id": each["user_id"]},
    ),
    "episodes/{id}": lambda each: ("/memory/episodes/-", {"id": each["id"], "agent_id": each["agent_id"]}),
    "suggestions": lambda _: ("/memory/suggestions", DATE),
}


def names_of(number: int, agents: int) -> dict[str, str]:
    session = number // SESSION_LENGTH
    return {
        "id": f"episode-{number}",
        "agent_id": f"agent-{xxh32_intdigest(b'%d' % session) % agents}",
        "user_id": f"user-{session % USERS}",
        "session_id": f"session-{session}",
    }


def outputs(tenant: str, count: int, agents: int) -> Iterator[tuple[Scored, Tick]]:
    """One synthetic day, in order of time. About 5% are key moments, each of them in an incident."""
    scores = np.random.default_rng(0).beta(1.3, 3, (count, 6)).round(6)
    for number in range(count):
        surprise, novelty, *parts = scores[number].tolist()
        shared = {
            **names_of(number, agents),
            "tenant": tenant,
            "incident": f"i{number % INCIDENTS}" if surprise >= 0.7 else None,
            "created_at": DAY + timedelta(days=number / count),
            "content": f"Ran the test suite of the billing service after change {number}: "
            + "all passed. " * 5,
            "context": "testing",
        }
        scored = Scored(
            **shared,
            **dict.fromkeys(("tags", "metadata", "somatic_7d", "baseline_version")),
            episode_type="testing",
            novelty_score=novelty,
            novelty_breakdown=NoveltyBreakdown(*parts),
            primary_source="semantic",
            surprise=surprise,
            signals={"unfamiliar": surprise},
            reason="It is unlike what this agent has seen in this context.",
            key_moment=surprise >= 0.7,
            stability=2.5,
            salience_score=0.5,
            provisional=False,
        )
        calm = {"tick_rate": 0.1, "reflection_depth": "none", "novelty_level": 0.1, "success": None}
        yield scored, Tick(**shared, **calm, signals=[], bullets_used=[])


def fill(where: str, tenant: str, count: int, agents: int) -> None:
    with closing(Database(where, durable=False)) as database:
        with database.reading() as connection:
            stored = sum(slot.episodes for slot in slot_counts(connection, Scope(tenant)))
        day = islice(outputs(tenant, count, agents), stored, None)
        while stored < count and (batch := list(islice(day, BATCH))):
            new, now = writer.NewRows(), int(time.time() * 1000)
            for scored, tick in (map(msgspec.json.encode, pair) for pair in batch):
                new.episodes.append(EpisodeRow.of(SCORED.decode(scored), scored, now))
                new.ticks.append(TickRow.of(TICK.decode(tick), tick, now))
            with database.writing() as connection:
                writer.add(connection, new)
        # PostgreSQL's autovacuum does so within a minute or two.
        if stored < count and not database.is_sqlite:
            with database.writing() as connection:
                connection.exec_driver_sql("ANALYZE")


def cpu_seconds(process: ChildProcess) -> float:
    """Its own, and that of its children, such as PostgreSQL's connections."""
    total, own = 0.0, psutil.Process(process.pid)
    for each in (own, *own.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def work_off(process: ChildProcess, counter: str, count: int, server: ChildProcess) -> tuple[float, str]:
    """Time a service from its first batch on. Return its episodes a second, and them in words."""
    process.wait_for_log("metrics_port", 180)
    first = eventually(lambda: metric(process, counter), 300)
    began = np.array([time.perf_counter(), cpu_seconds(process), cpu_seconds(server)])
    while metric(process, counter) < count:
        time.sleep(0.1)
    spent = np.array([time.perf_counter(), cpu_seconds(process), cpu_seconds(server)]) - began
    wall, own, other = 1e6 * spent / (count - first)
    return 1e6 / wall, f"{1e6 / wall:,.0f} a second; CPU µs each: {own:.0f}, and {other:.0f} in PostgreSQL"


def bytes_in(where: str) -> int:
    with closing(Database(where)) as database, database.reading() as connection:
        size = "page_count * page_size FROM pragma_page_count, pragma_page_size"
        query = f"SELECT {size if database.is_sqlite else 'pg_database_size(current_database())'}"
        return connection.exec_driver_sql(query).scalar_one()


def backlog(system: System, databases: Databases, server: ChildProcess, count: int, is_chat: bool) -> None:
    """Plain text is as in `make bench`. As a chat, each text is a person's message in a session."""
    episodes = []
    for number, original in enumerate(islice(cycle(public_texts().values()), count + 1_400)):
        own = {field: original[field] for field in ("content", "context", "trace") if field in original}
        names = names_of(number, 1_000) | {"role": "user"}
        names = names if is_chat else {field: names[field] for field in ("id", "agent_id")}
        episodes.append(own | names | {"created_at": DAY.timestamp() + number / 10})
    system.create_topics()
    system.publish(list(train(episodes[:1_400])))
    publish_episodes(system.settings, episodes[1_400:])
    worker = system.start("worker", wait=False)
    scoring, in_words = work_off(worker, "surprise_episodes_total", count, server)
    worker.stop()
    print(f"{count:,} episodes, {'as chats' if is_chat else 'of plain text'}\n  one worker: {in_words}")
    for kind, make in databases.items():
        where = make(system.settings.topic)
        empty = bytes_in(where)
        api = system.start("api", wait=False, database=where)
        counting, in_words = work_off(api, "surprise_analytics_episodes_total", count, server)
        api.wait_for_log('"event": "ready"', 600)
        api.stop()
        print(f"  the api on {kind}: {in_words}; {(bytes_in(where) - empty) / count:,.0f} bytes each")
        print(f"    {counting / scoring:.1f} times the worker's rate", flush=True)


def routes(system: System, databases: Databases, server: ChildProcess, count: int) -> None:
    # Each tenant's database, episodes and agents.
    tenants = {
        "small": ("small", count, 100),
        "large": ("large", 10 * count, 100),
        "one agent": ("small", count, 1),
    }
    system.create_topics()
    for kind, make in databases.items():
        places = {size: make(size) for size in ("small", "large")}
        apis = {size: Api(system.start("api", database=where)) for size, where in places.items()}
        for tenant, (size, *day) in tenants.items():
            fill(places[size], tenant, *day)
        print(f"{kind}: {bytes_in(places['large']) / (10 * count):,.0f} bytes an episode")
        compare({tenant: (apis[size], *day) for tenant, (size, *day) in tenants.items()}, server)
        for api in apis.values():
            api.process.stop()


def compare(tenants: dict[str, tuple[Api, int, int]], server: ChildProcess) -> None:
    print(
        f"{'median ms (mean ms of CPU)':36}{''.join(f'{tenant:>16}' for tenant in tenants)}     large/small"
    )
    for name, query in QUERIES.items():
        times: dict[str, list[float]] = {tenant: [] for tenant in tenants}
        cpu = dict.fromkeys(tenants, 0.0)
        # The tenants take turns, so that all meet the same noise.
        for turn, (tenant, (api, count, agents)) in product(range(TURNS), tenants.items()):
            cpu[tenant] -= cpu_seconds(api.process) + cpu_seconds(server)
            for moment in np.random.default_rng(turn).random(RUN).tolist():
                number, hour = int(moment * count), DATE | {"from_hour": int(moment * 12)}
                path, parameters = query(names_of(number, agents) | {"number": number, "hour": hour})
                reply = api.get(path, params={"tenant": tenant, **parameters}).raise_for_status()
                times[tenant].append(1000 * reply.elapsed.total_seconds())
            cpu[tenant] += cpu_seconds(api.process) + cpu_seconds(server)
        figures = np.array([(median(own), 1000 * cpu[tenant] / len(own)) for tenant, own in times.items()])
        cells = (f"{wall:.1f} ({own:.1f})".rjust(16) for wall, own in (*figures, figures[1] / figures[0]))
        print(f"{name:36}{''.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["backlog", "routes"])
    parser.add_argument("--episodes", type=int, default=100_000, help="N")
    parser.add_argument("--only", choices=["SQLite", "PostgreSQL"])
    parser.add_argument("--folder", help="keeps the days of `routes` for another run")
    given = parser.parse_args()
    tune_for_batches()
    settings = Settings(
        kafka=f"127.0.0.1:{free_port()}", redis=f"redis://127.0.0.1:{free_port()}/0", api_port=0
    )
    runs = [(backlog, [False]), (backlog, [True]), (routes, [])]
    with (
        nullcontext(given.folder) if given.folder else tempfile.TemporaryDirectory() as folder,
        local_stack(settings, Path(folder), (), print),
        LocalPostgres(Path(folder, "postgres"), free_port()) as server,
    ):
        kinds = {
            "SQLite": lambda name: f"{folder}/{name}.sqlite",
            "PostgreSQL": partial(new_database, server),
        }
        databases = {kind: make for kind, make in kinds.items() if given.only in (None, kind)}
        for number, (run, options) in enumerate(runs):
            if run.__name__ in given.parts:
                own = changed(settings, topic=f"run{number}", otlp_topic=f"run{number}.otlp")
                with System(own, Path(folder, str(number)), show_logs=False) as system:
                    run(system, databases, server, given.episodes, *options)


if __name__ == "__main__":
    main()
