"""Where an embedding model's files are, and which model they are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import xxhash

from stream.errors import SurpriseError

Precision = Literal["int8", "float32"]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_DIGESTS = {"int8": "654e0ef31141547f", "float32": "0aa1ab2fbf3a8c62"}

_TOKENIZER = "tokenizer.json"
_GRAPHS = {"int8": "onnx/model_quantized.onnx", "float32": "onnx/model.onnx"}


@dataclass(frozen=True)
class ModelFiles:
    tokenizer: Path
    graph: Path

    def digest(self) -> str:
        digest = xxhash.xxh3_64()
        # A large graph keeps its weights beside it, in a file whose name extends its own.
        for path in [self.tokenizer, *sorted(self.graph.parent.glob(f"{self.graph.name}*"))]:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        return digest.hexdigest()


def identify(source: str, precision: Precision) -> str:
    """A name that follows the files' content, so that two models' vectors are never mixed."""
    # The default's revision is pinned, so naming it takes no download.
    if source != DEFAULT_MODEL or _is_folder(source):
        digest = locate(source, precision).digest()
        if digest != _DEFAULT_DIGESTS[precision]:
            return f"onnx-{digest}:{precision}"
    return f"{DEFAULT_MODEL}:{precision}"


def locate(source: str, precision: Precision) -> ModelFiles:
    find = _in_folder if _is_folder(source) else _from_hub
    return ModelFiles(find(source, _TOKENIZER), find(source, _GRAPHS[precision]))


def _is_folder(source: str) -> bool:
    return source.startswith(("/", ".", "~")) or Path(source).is_dir()


def _in_folder(source: str, name: str) -> Path:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise SurpriseError(f"The embedding model's folder {folder} does not exist.")
    for path in (folder / name, folder / Path(name).name):
        if path.is_file():
            return path
    raise SurpriseError(f"The embedding model's folder {folder} has no {name}.")


def _from_hub(source: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = _DEFAULT_REVISION if source == DEFAULT_MODEL else None
    try:
        cached = try_to_load_from_cache(source, name, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, name, revision=revision))
    except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
        raise SurpriseError(
            f"Could not fetch {name} of the embedding model {source!r} from huggingface.co: {error}\n"
            "Check the name and the network, name a folder that holds the model, "
            "or send episodes with their own `embedding`."
        ) from error
