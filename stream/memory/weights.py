"""The file of fitted weights, which `python -m training` makes. It holds plain arrays, and no pickle."""

from functools import cache, cached_property
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.errors import SurpriseError
from stream.memory.words import Vocabulary

FORMAT_VERSION = 1
# Weights are stored as whole multiples of this, so that sums are exact and no batch's size can move them.
STEP = 1 / 256
# The array `classes` numbers the classes of words from 1. Places and denials are two of them.
PLACES, DENIALS = 2, 9
# The pair model's numbers are padded with zeros to this many, which fill a CPU's registers evenly.
PAIR_INPUTS = 192


class Weights(dict[str, NDArray[Any]]):
    """The arrays of the vocabulary and of both models, by name."""

    @cached_property
    def vocabulary(self) -> Vocabulary:
        words = self["words"].tobytes().decode().split("\n")
        return Vocabulary(words, self["stems"], self["rarities"], self["vectors"])

    @cached_property
    def pair_model(self) -> tuple[NDArray[Any], ...]:
        """Return words' vectors and classes, hashed words' rows, and each network's table and layers."""
        names = "input_bias", "hidden", "hidden_bias", "output", "output_bias"
        layers, first = {name: self[f"pair_{name}"] for name in names}, self["pair_input"].mT
        layers["input"] = np.pad(first, [(0, 0), (0, 0), (0, PAIR_INPUTS - first.shape[2])])
        fields = [(name, np.int16, each.shape[1:]) for name, each in layers.items()]
        networks = np.array(list(zip(*layers.values(), strict=True)), np.dtype(fields, align=True))
        return self["vectors"], self["classes"], self["pair_rows"], self["pair_words"], networks


@cache
def shipped_weights() -> Weights:
    with files(__package__).joinpath("weights.npz").open("rb") as file, np.load(file) as stored:
        if stored["version"] != FORMAT_VERSION:
            raise SurpriseError(
                "the memory gate's weights are of another release; install surprise-stream again"
            )
        return Weights(stored)
