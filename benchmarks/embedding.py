"""The built-in embedder beside float32 one text at a time: `python -m benchmarks.embedding`."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from stream.embedding.files import DEFAULT_MODEL, locate
from stream.embedding.onnx import OnnxEmbedder
from stream.sample import sample_episodes

ROUNDS = 5

Embed = Callable[[list[str]], NDArray[np.float32]]


def plain_float32(threads: int) -> Embed:
    """The obvious loop, without padding. With 0 threads, ONNX Runtime spreads each call over all cores."""
    files = locate(DEFAULT_MODEL, "float32")
    settings = Tokenizer.from_file(files.tokenizer)
    settings.padding = None
    tokenizer = settings.compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(files.graph, options, providers=["CPUExecutionProvider"])

    def embed_one(text: str) -> NDArray[np.float32]:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean))

    return lambda texts: np.array([embed_one(text) for text in texts])


def main() -> None:
    texts = sorted({episode["content"] for episode in sample_episodes(datetime.now(UTC))})
    designs: dict[str, Embed] = {
        "float32, one at a time, 1 thread": plain_float32(1),
        "float32, one at a time, all cores": plain_float32(0),
        "built-in, 1 thread": OnnxEmbedder(threads=1, cache_size=0).embed,
        "built-in, all cores": OnnxEmbedder(cache_size=0).embed,
    }
    for embed in designs.values():
        embed(["warm", "up"])

    # The designs take turns, so that a change in the machine's load falls on them all.
    seconds = {name: np.zeros(2) for name in designs}
    vectors: dict[str, list[NDArray[np.float32]]] = {name: [] for name in designs}
    for turn in range(ROUNDS):
        for name, embed in designs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            vectors[name].append(embed(texts[turn::ROUNDS]))
            seconds[name] += time.perf_counter() - wall, time.process_time() - cpu

    reference = next(iter(designs))
    print(f"{len(texts)} distinct texts, no cache")
    print(f"{'':34}{'texts/s':>8}{'ratio':>7}{'CPU ms':>8}{'ratio':>7}{'cosine':>8}")
    for name, (wall, cpu) in seconds.items():
        wall_ratio, cpu_ratio = seconds[reference] / seconds[name]
        cosine = (np.vstack(vectors[name]) * np.vstack(vectors[reference])).sum(axis=1).mean()
        rate, cost = len(texts) / wall, 1000 * cpu / len(texts)
        print(f"{name:34}{rate:8.0f}{wall_ratio:7.2f}{cost:8.2f}{cpu_ratio:7.2f}{cosine:8.3f}")


if __name__ == "__main__":
    main()
