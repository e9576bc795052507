"""The built-in embedder."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from numpy.typing import NDArray

from stream.embedding.files import DEFAULT_MODEL, Precision, identify, locate
from stream.errors import SurpriseError

if TYPE_CHECKING:
    from stream.embedding.encoder import Encoder

# Far more than the model's tokens can cover, and it spares tokenising megabytes.
MAX_CHARACTERS = 4096
_MAX_AUTO_THREADS = 8

Vector = NDArray[np.float32]


class OnnxEmbedder:
    """Embeds text with a model from the hub or a folder, loaded at first use. Thread-safe.

    A text's vector does not depend on its batch or on `threads` (0: one for each core, 8 at most).
    """

    def __init__(
        self,
        source: str = DEFAULT_MODEL,
        *,
        precision: Precision = "int8",
        threads: int = 0,
        cache_size: int = 10_000,
    ) -> None:
        self._source = os.fspath(source)
        self._precision = precision
        self._threads = threads or min(_usable_cores(), _MAX_AUTO_THREADS)
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="embed")
        self._cache = _RecentVectors(cache_size)
        self._encoder: Encoder | None = None
        self._loading = threading.Lock()

    @cached_property
    def model(self) -> str:
        """The model's identity, with its precision. Vectors are comparable only where this is equal."""
        return identify(self._source, self._precision)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One unit vector for each text, as rows."""
        encoder = self._loaded_encoder()
        # A lone surrogate, as from a cut emoji, is not valid UTF-8 and would stop the tokenizer.
        heads = [text.lstrip()[:MAX_CHARACTERS].encode(errors="replace") for text in texts]
        keys = [xxhash.xxh3_128_intdigest(head) for head in heads]
        vectors = self._cache.find(keys)
        missing = {key: head.decode() for key, head in zip(keys, heads, strict=True) if key not in vectors}
        spread = self._pool.map if len(missing) > 1 and self._threads > 1 else map
        fresh = dict(zip(missing, spread(encoder.encode, missing.values()), strict=True))
        self._cache.keep(fresh)
        vectors |= fresh
        return np.array([vectors[key] for key in keys], dtype=np.float32).reshape(-1, encoder.dimension)

    def _loaded_encoder(self) -> "Encoder":
        with self._loading:
            if self._encoder is None:
                from stream.embedding.encoder import Encoder

                files = locate(self._source, self._precision)
                try:
                    self._encoder = Encoder(files)
                except Exception as error:  # ONNX Runtime's errors derive from Exception directly.
                    raise SurpriseError(
                        f"Could not load the embedding model {self._source!r}: {error}"
                    ) from error
            return self._encoder


class _RecentVectors:
    def __init__(self, size: int) -> None:
        self._size = size
        self._vectors: OrderedDict[int, Vector] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, keys: Iterable[int]) -> dict[int, Vector]:
        with self._lock:
            found = {key: self._vectors[key] for key in keys if key in self._vectors}
            for key in found:
                self._vectors.move_to_end(key)
        return found

    def keep(self, vectors: dict[int, Vector]) -> None:
        with self._lock:
            self._vectors.update(vectors)
            while len(self._vectors) > self._size:
                self._vectors.popitem(last=False)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
