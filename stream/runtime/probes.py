"""Readiness, /healthz and /metrics, served by a thread so that a stalled service still answers."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from typing import Any

import numpy as np
import structlog
from numpy.typing import ArrayLike
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Counter, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from stream.errors import SurpriseError

STALL_SECONDS = 20


class Health:
    """A service is ready once it has parts and each has lately said that it works. Any thread may read."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._parts: dict[str, float | str] = {}

    def beat(self, part: str) -> None:
        self._parts[part] = self._clock()

    def wait(self, part: str) -> None:
        """Count the part as working until its next report, however long that takes."""
        self._parts[part] = float("inf")

    def fail(self, part: str, reason: str) -> None:
        self._parts[part] = reason

    def remove(self, part: str) -> None:
        self._parts.pop(part, None)

    def problems(self) -> list[str]:
        now, parts = self._clock(), self._parts.copy()
        return [
            f"{part}: {state}" if isinstance(state, str) else f"{part}: stalled for {now - state:.0f} s"
            for part, state in (parts or {"service": "starting"}).items()
            if isinstance(state, str) or now - state > STALL_SECONDS
        ]


def counter(name: str, description: str, **labels: Iterable[str]) -> Counter:
    """Make a counter with these labels' values. A series must exist at 0 for its first rise to count."""
    made = Counter(name, description, labels)
    for values in product(*labels.values()):
        made.labels(*values)
    return made


class BatchHistogram(Collector):
    def __init__(self, name: str, description: str, bounds: Sequence[float]) -> None:
        self._name, self._description = name, description
        self._bounds = np.array(bounds)
        self._counts, self._sum = np.zeros(len(bounds) + 1, np.int64), 0.0
        REGISTRY.register(self)

    def observe(self, batch: ArrayLike) -> None:
        values = np.asarray(batch, dtype=np.float64)
        self._counts += np.bincount(self._bounds.searchsorted(values), minlength=len(self._counts))
        self._sum += float(values.sum())

    def collect(self) -> Iterator[HistogramMetricFamily]:
        labels = [*map(str, self._bounds.tolist()), "+Inf"]
        buckets = list(zip(labels, self._counts.cumsum().tolist(), strict=True))
        yield HistogramMetricFamily(self._name, self._description, buckets=buckets, sum_value=self._sum)


class _Server(ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Log the error unless a client only hung up. The default prints a traceback among the JSON logs."""
        if not isinstance(sys.exception(), OSError):
            structlog.get_logger().exception("a probe failed")


@contextmanager
def serving_probes(host: str, port: int, health: Health) -> Iterator[int]:
    """Serve the probes until the body ends, and yield the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, content_type, body = _answer(self.path.partition("?")[0], health)
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    try:
        server = _Server((host, port), Handler)
    except OSError as error:
        raise SurpriseError(
            f"cannot serve metrics on {host}:{port}: {error.strerror}; choose another metrics_port"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="probes", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _answer(path: str, health: Health) -> tuple[int, str, bytes]:
    text = "text/plain; charset=utf-8"
    if path == "/metrics":
        return 200, CONTENT_TYPE_LATEST, generate_latest()
    if path == "/readyz" and (problems := health.problems()):
        return 503, text, "".join(f"{problem}\n" for problem in problems).encode()
    return (200, text, b"ok\n") if path in ("/healthz", "/readyz") else (404, text, b"not found\n")
