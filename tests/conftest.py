"""Real Kafka, Redis and PostgreSQL for the whole test session."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from stream.local.servers import LocalKafka, LocalRedis, free_port
from tests.support.databases import new_database
from tests.support.postgres import LocalPostgres

pytest_plugins = ["tests.support.fixtures"]

# The tests make thousands of partitions, and each maps two index files of this size.
_SMALL_BROKER = {"log.index.size.max.bytes": 256 * 1024, "num.network.threads": 2, "num.io.threads": 4}


def pytest_configure(config):
    # Brokers here live too briefly to repay Java's optimising compiler, and our matrices are small.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
    if not hasattr(config, "workerinput"):
        # Otherwise the first tests would wait for this, and their commands would report it.
        subprocess.run([sys.executable, "-m", "tests.support.warm"], cwd=config.rootpath, check=True)


@pytest.fixture(scope="session", autouse=True)
def own_data_folder(tmp_path_factory):
    """Keeps the apis' default databases out of the user's own data folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SURPRISE_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


def pytest_addoption(parser):
    parser.addoption("--containers", action="store_true", help="start Kafka and Redis with testcontainers")


@pytest.fixture(scope="session")
def kafka_address(pytestconfig, tmp_path_factory):
    if pytestconfig.getoption("--containers"):
        from tests.local.containers import kafka_container

        with kafka_container() as address:
            yield address
    else:
        with LocalKafka(tmp_path_factory.mktemp("kafka"), free_port(), properties=_SMALL_BROKER) as kafka:
            yield kafka.address


@pytest.fixture(scope="session")
def redis_url(pytestconfig, tmp_path_factory):
    if pytestconfig.getoption("--containers"):
        from tests.local.containers import redis_container

        with redis_container() as url:
            yield url
    else:
        with LocalRedis(tmp_path_factory.mktemp("redis"), free_port()) as redis:
            yield redis.url


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with LocalPostgres(tmp_path_factory.mktemp("postgres"), free_port()) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.server)])
def database_url(request, tmp_path):
    """An empty database of each kind, as the setting `database` names it."""
    if request.param == "sqlite":
        return str(tmp_path / "test.sqlite")
    return new_database(request.getfixturevalue("postgres"))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets. CI has it, so there its absence is a failure."""
    folder = Path(os.environ.get("PUBLIC_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"The public data sets are not in {folder}. Set PUBLIC_DATA to their folder.")
    return folder


def pytest_collection_modifyitems(items):
    """`make test-fast` leaves out the tests that are marked `server` or `slow`."""
    for item in items:
        if {"kafka_address", "redis_url", "postgres"} & set(item.fixturenames):
            item.add_marker(pytest.mark.server)
