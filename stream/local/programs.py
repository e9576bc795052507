"""Java, Redis and Kafka, fetched into the user's cache where the machine lacks them."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from stream.errors import SurpriseError
from stream.settings.scoring import cache_dir
from stream.terminal import progress_bar, tell

# Later brokers can leave a committed transaction hanging when they restart after a crash (KAFKA-20734).
KAFKA_VERSION = "4.1.2"
REDIS_VERSION = "8.8.0"
VALKEY_VERSION = "9.1.0"
JAVA_VERSION = "21.0.10"
OLDEST_JAVA = 17
OLDEST_REDIS = 7
_COMPLETE = ".complete-v1"

# Kafka's artifact brings no logging backend.
_KAFKA_ARTIFACTS = (f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36")


def java() -> Path:
    installed = _on_path("java", "-version", r'version "(\d+)', OLDEST_JAVA)
    return installed or conda_package("openjdk", JAVA_VERSION) / "lib/jvm/bin/java"


def redis_server() -> Path:
    if os.environ.get("SURPRISE_REDIS_SERVER") == "valkey":
        return conda_package("valkey-server", VALKEY_VERSION) / "bin/valkey-server"
    installed = _on_path("redis-server", "--version", r"v=(\d+)", OLDEST_REDIS)
    return installed or conda_package("redis-server", REDIS_VERSION) / "bin/redis-server"


def kafka_classpath() -> str:
    return str(cached_folder(f"kafka-{KAFKA_VERSION}", _fetch_kafka_jars) / "*")


def _on_path(program: str, version_flag: str, major_pattern: str, oldest: int) -> Path | None:
    found = shutil.which(program)
    if found is None:
        return None
    try:
        answer = subprocess.run([found, version_flag], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    major = re.search(major_pattern, answer.stdout + answer.stderr)
    return Path(found).absolute() if major and int(major[1]) >= oldest else None


def conda_package(name: str, version: str) -> Path:
    return cached_folder(f"{name}-{version}", lambda prefix: _run(_install(f"{name} =={version}", prefix)))


def _run(work: Coroutine[None, None, None]) -> None:
    """Run a coroutine as asyncio.run does, and obey Ctrl-C as quickly, even inside a running event loop."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
        task = loop.create_task(work)
        try:
            pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


async def _install(spec: str, prefix: Path) -> None:
    import rattler

    with TemporaryDirectory(dir=prefix, ignore_cleanup_errors=True) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False)


def _fetch_kafka_jars(folder: Path) -> None:
    from jgo.maven import MavenContext

    with TemporaryDirectory(dir=folder) as repository, ThreadPoolExecutor(8) as pool:
        maven = MavenContext(repo_cache=Path(repository), local_repos=[], timeout=60)
        named, needed = maven.resolver.resolve([maven.create_dependency(each) for each in _KAFKA_ARTIFACTS])
        for jar in pool.map(lambda dependency: dependency.artifact.resolve(), named + needed):
            jar.rename(folder / jar.name)


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, which `fill` populates once, whichever process asks first.

    A marker file shows that it is complete. A rename would not do: conda packages record their own path.
    """
    folder = cache_dir() / name
    if (folder / _COMPLETE).exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        tell(f"Fetching {name} into {folder.parent} (first run only)")
        with progress_bar() as progress:
            progress.add_task("Downloading", total=None)
            _fill_once(folder, fill)
    except Exception as error:  # The fetching libraries' errors share no narrower base.
        raise SurpriseError(
            f"Could not fetch {name} into {folder.parent}: {error}\n"
            "Check the network and the folder (SURPRISE_CACHE_DIR chooses another), then try again."
        ) from error
    return folder


def _fill_once(folder: Path, fill: Callable[[Path], None]) -> None:
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if (folder / _COMPLETE).exists():
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        fill(folder)
        (folder / _COMPLETE).touch()
