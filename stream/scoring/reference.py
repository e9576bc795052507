"""A reference set is a sample of a tenant's history, in which an episode's neighbours are found."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream.arrays import QUANTUM, Floats, Ints
from stream.compiled import compiled

NEIGHBOURS = 5

_EXEMPLARS_PER_NEIGHBOUR = 50
_FEW_ROWS = 4


class Exemplar(Struct, frozen=True, array_like=True, gc=False):
    agent_id: str
    id: str
    excerpt: str
    user_id: str | None = None


class Neighbours(NamedTuple):
    """How near each of some vectors is to the reference set."""

    distances: Floats  # the mean cosine distance to its nearest exemplars
    nearest: Ints  # the place of the very nearest


class ReferenceSet(Struct, frozen=True, kw_only=True, eq=False):
    """A reference set holds exemplars and their vectors, as whole numbers on the scale of QUANTUM."""

    exemplars: list[Exemplar]
    vectors: Ints  # one for each exemplar, as seen from `origin`
    centre: Floats
    spread: float  # the usual cosine distance between two episodes
    # Seen from zero, a vector near the centre is near to everything. Formats 1 and 2 had no other origin.
    origin: Floats | None = None
    shrinking: float = 1.0  # It brings distances seen from `origin` back to the scale of `spread`.

    def neighbours(self, vectors: Floats) -> Neighbours:
        if self.origin is not None:
            vectors = seen_from(self.origin, vectors)
        # They are converted on each call, since keeping float32 too would treble their memory.
        columns = self.vectors.astype(np.float32).T
        # BLAS copies the exemplars before a matrix product, which is not worth it for a few rows.
        products = (vectors[:, None] @ columns)[:, 0] if len(vectors) <= _FEW_ROWS else vectors @ columns
        count = min(NEIGHBOURS, 1 + len(self.exemplars) // _EXEMPLARS_PER_NEIGHBOUR)
        greatest, nearest = _greatest(products, count)
        similarity = greatest.sum(axis=1) / (count * QUANTUM**2)
        return Neighbours(np.maximum(1 - similarity, 0) * self.shrinking, nearest)


def seen_from(origin: Floats, vectors: Floats) -> Floats:
    """Return the direction in which each quantized vector lies from `origin`, quantized too."""
    return _scaled(vectors - origin, QUANTUM)


@compiled
def _scaled(vectors: Floats, length: float) -> Floats:
    for row in range(len(vectors)):
        squares = np.int64(1)  # This keeps a zero row zero.
        for part in range(vectors.shape[1]):
            squares += np.int32(np.int32(vectors[row, part]) * np.int32(vectors[row, part]))
        scale = np.float32(length / np.sqrt(squares))
        for part in range(vectors.shape[1]):
            vectors[row, part] = np.rint(vectors[row, part] * scale)
    return vectors


@compiled
def _greatest(products: Floats, count: int) -> tuple[Floats, Ints]:
    """Return the greatest few of each row, and the place of the very greatest."""
    greatest, places = np.empty((len(products), count)), np.zeros(len(products), np.int64)
    for row in range(len(products)):
        least = greatest[row] = -np.inf
        for place in range(products.shape[1]):
            if products[row, place] > least:
                at = count - 1
                while at and products[row, place] > greatest[row, at - 1]:
                    greatest[row, at], at = greatest[row, at - 1], at - 1
                greatest[row, at], places[row] = products[row, place], places[row] if at else place
                least = greatest[row, count - 1]
    return greatest, places
