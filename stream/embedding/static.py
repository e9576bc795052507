"""The built-in embedder: a table of token vectors, distilled once from a transformer."""

import shutil
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from stream.arrays import Ints
from stream.compiled import compiled
from stream.embedding.files import GRAPHS, TOKENIZER, TRANSFORMER, ModelSource, digest_files
from stream.embedding.onnx import open_session
from stream.embedding.tokenizer import TokenIds
from stream.errors import SurpriseError
from stream.settings.scoring import cache_dir

# Any change to this model's vectors needs a new name.
BUILT_IN = f"{TRANSFORMER}:static"
DIMENSION = 256

_WEIGHTS = "model.safetensors"

# These are places in BERT's vocabulary. Special and unused tokens come first, then single characters,
# then words from the commonest down.
_CLS, _SEP, _FIRST_CHARACTER, _FIRST_WORD, _TOKENS = 101, 102, 999, 1996, 30_522
_SMOOTHING = 1e-3
_TOKENS_PER_CALL = 256


def distill_into(table: Path) -> None:
    """Write the table, with its tokenizer beside it. Of processes that start together, one does the work."""
    table.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(table.with_suffix(".lock")):
        if table.exists():
            return
        source = ModelSource(TRANSFORMER)
        shutil.copyfile(source.require(TOKENIZER), table.with_name(TOKENIZER))
        partial = table.with_suffix(".partial.npy")
        np.save(partial, make_table(_embed_tokens(source.require(GRAPHS["float32"]))))
        partial.replace(table)


def make_table(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Centre and shorten the tokens' vectors, and weight frequent tokens down, as Model2Vec does."""
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    # Zipf's law gives a frequency for each rank. Characters and words are ranked apart.
    by_rank = 1 / np.arange(2, len(vectors) + 2)
    frequencies = np.concatenate([by_rank[: _FIRST_WORD - _FIRST_CHARACTER], by_rank])[: len(vectors)]
    weights = _SMOOTHING / (_SMOOTHING + frequencies / by_rank.sum())
    table = np.zeros((_FIRST_CHARACTER + len(vectors), DIMENSION), np.float32)
    table[_FIRST_CHARACTER:] = centred @ _principal_basis(centred) * weights[:, None]
    return table


def _principal_basis(centred: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the basis of the leading principal components' span that is nearest to the first axes.

    The components themselves can flip or turn with a CPU's rounding. Their span cannot, so every
    machine finds this same basis.
    """
    components = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -DIMENSION:]
    left, _, right = np.linalg.svd(components[:DIMENSION].T)
    return np.asarray(components @ left @ right)


def _embed_tokens(graph: Path) -> NDArray[np.float32]:
    """Embed each token alone. The float32 graph is used because int8 results differ between CPUs."""
    session, parts = open_session(graph, threads=0), []
    starts = range(_FIRST_CHARACTER, _TOKENS, _TOKENS_PER_CALL)
    console = Console(stderr=True)
    console.print("Making the static embedding model (first run only, under a minute)", soft_wrap=True)
    for start in track(starts, "", console=console, transient=True, disable=not console.is_terminal):
        tokens = range(start, min(start + _TOKENS_PER_CALL, _TOKENS))
        ids = np.array([[_CLS, token, _SEP] for token in tokens], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        parts.append(session.run(None, feed)[0].mean(axis=1))
    return np.concatenate(parts)


class StaticEmbedder:
    """The built-in static model, loaded at first use. It is thread-safe."""

    texts_per_batch = 2048

    def __init__(self) -> None:
        self._loaded: tuple[TokenIds, NDArray[np.float32]] | None = None
        self._loading = threading.Lock()

    @cached_property
    def model(self) -> str:
        return BUILT_IN

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return one unit vector for each text, as rows. A text's vector does not depend on its batch."""
        return _rounded_units(self.sums(texts))

    def sums(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return the sum of each text's token vectors. A frequent word's is short, an unknown one's zero."""
        with self._loading:
            tokenizer, table = self._loaded = self._loaded or self._load()
        rows, edges = tokenizer.of_all(texts)
        if (last := rows.max(initial=0)) >= len(table):
            raise SurpriseError(f"The embedder {self.model} is damaged: it has no vector for token {last:,}.")
        return _summed_rows(table, rows, edges)

    def _load(self) -> tuple[TokenIds, NDArray[np.float32]]:
        table = cache_dir() / "static-embedder-v1" / "table.npy"
        try:
            if not table.exists():
                distill_into(table)
            # A mapped file is read only where it is used, and a machine's workers share it.
            return TokenIds(table.with_name(TOKENIZER)), np.asarray(np.load(table, mmap_mode="r"))
        except Exception as error:  # ONNX Runtime and tokenizers raise plain `Exception`.
            raise SurpriseError(
                f"Could not prepare the static embedding model in {table.parent}: {error}\n"
                "Delete that folder if it is damaged, copy it from another machine, choose another place "
                f"with SURPRISE_CACHE_DIR, or set embedder to {TRANSFORMER}."
            ) from error


class Model2VecEmbedder(StaticEmbedder):
    """A model saved by Model2Vec, or as sentence-transformers' StaticEmbedding."""

    def __init__(self, source: ModelSource, folder: str) -> None:
        super().__init__()
        self._source, self._folder = source, folder

    @cached_property
    def model(self) -> str:
        return f"static-{digest_files(self._files())}"

    def _files(self) -> list[Path]:
        return [self._source.require(self._folder + name) for name in (TOKENIZER, _WEIGHTS)]

    def _load(self) -> tuple[TokenIds, NDArray[np.float32]]:
        from safetensors.numpy import load_file

        tokenizer, weights = self._files()
        with self._source.loading():
            token_ids, table = TokenIds(tokenizer), _table(load_file(weights))
            if len(table) < token_ids.vocabulary_size:
                raise ValueError(f"it has {len(table):,} vectors for {token_ids.vocabulary_size:,} tokens")
            return token_ids, table


def _table(tensors: dict[str, Any]) -> NDArray[np.float32]:
    table = tensors["embedding.weight" if "embedding.weight" in tensors else "embeddings"]
    # With a quantised vocabulary, tokens share vectors and each has a weight of its own.
    if "mapping" in tensors:
        table = table[tensors["mapping"]]
    table = table.astype(np.float32)
    if "weights" in tensors:
        table *= tensors["weights"][:, None]
    return np.asarray(table)


@compiled
def _summed_rows(table: NDArray[np.float32], rows: Ints, edges: Ints) -> NDArray[np.float32]:
    sums = np.zeros((len(edges) - 1, table.shape[1]), np.float32)
    for text in range(len(sums)):
        total = sums[text]
        for row in rows[edges[text] : edges[text + 1]]:
            vector = table[row]
            for part in range(len(total)):
                total[part] += vector[part]
    return sums


def _rounded_units(sums: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale rows to unit length and round them to bfloat16, so that history stores half the bytes."""
    lengths = np.sqrt(np.vecdot(sums, sums))
    # A text with no known token still needs a direction.
    unknown = lengths == 0
    sums[unknown, 0] = lengths[unknown] = 1
    sums /= lengths[:, None]
    bits = sums.view(np.uint32)
    bits += 0x8000
    bits &= 0xFFFF_0000
    return sums
