"""The shared array types and a few operations on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

# A unit vector times this, rounded, has dot products under 2**24, which float32 holds exactly. So they
# do not depend on the order in which BLAS adds, and a batch's size cannot move them.
QUANTUM = 4000.0


def lengths(vectors: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", vectors, vectors)
    return np.sqrt(squares, dtype=np.float64)


def normalized(vectors: Floats) -> Floats:
    """Scale each row to length 1, in float64. Zero rows stay zero."""
    wide = vectors.astype(np.float64)
    wide /= np.maximum(lengths(wide), 1e-300)[:, None]
    return wide


def quantized(vector: Floats) -> Floats:
    """Return a vector as whole numbers, on the scale of QUANTUM."""
    whole: Floats = np.rint(vector * QUANTUM).astype(np.float32) + 0  # Adding 0 removes negative zeros.
    return whole


def cosines(products: Floats) -> Floats:
    """Convert dot products of quantized vectors to cosines."""
    return np.divide(products, QUANTUM**2, dtype=float)


def logistic(odds: Any) -> Any:
    """Return the chance that has these log odds."""
    return np.exp(-np.logaddexp(0, -odds))


def published(values: Floats) -> Floats:
    """Round scores to the six decimals with which they are published."""
    return np.round(values, 6)
