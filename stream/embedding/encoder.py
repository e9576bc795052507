"""One text through a tokenizer and an ONNX graph. Importing this loads both runtimes."""

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from stream.embedding.files import ModelFiles

MAX_TOKENS = 256


class Encoder:
    """Callable from many threads at once; each call computes on its caller's thread, without the GIL.

    An int8 graph scales its activations over the whole input, so texts in one call would move each
    other's vectors. Hence one text a call.
    """

    def __init__(self, files: ModelFiles) -> None:
        tokenizer = Tokenizer.from_file(files.tokenizer)
        tokenizer.padding = None
        tokenizer.truncation = Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(files.graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [self._session.get_outputs()[0].name]
        self.dimension = len(self.encode(""))

    def encode(self, text: str) -> NDArray[np.float32]:
        """The mean of the tokens' vectors, at unit length."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        (tokens,) = self._session.run(self._outputs, {name: offered[name] for name in self._inputs})
        total = tokens.reshape(-1, tokens.shape[-1]).sum(axis=0, dtype=np.float64)
        return np.asarray(total / np.sqrt(np.square(total).sum()), dtype=np.float32)
