import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from stream.embedding import static as distill
from stream.embedding.files import TOKENIZER, TRANSFORMER, ModelSource
from stream.embedding.models import open_embedder
from stream.embedding.static import StaticEmbedder
from stream.embedding.tokenizer import TokenIds, build_tokenizer, head_of, read_tokenizer
from stream.errors import SurpriseError
from tests.support.system import run_cli

TEXTS = [
    "The deploy failed on a missing secret.",
    "The deployment broke because a password was absent.",
    "A customer asked about the price of tulips.",
]
UNKNOWN, TOKENS = 100, 30_522


@pytest.fixture(scope="module")
def static():
    return StaticEmbedder()


@pytest.fixture(scope="module")
def tokenizer_file():
    return ModelSource(TRANSFORMER).require(TOKENIZER)


@pytest.fixture(scope="module")
def tokenizers(tokenizer_file):
    return TokenIds(tokenizer_file), build_tokenizer(read_tokenizer(tokenizer_file))


def test_texts_that_mean_the_same_are_close(static):
    vectors = static.embed(TEXTS)
    assert (vectors.shape, vectors.dtype) == ((3, 256), np.float32)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2


def test_this_machine_makes_the_vectors_that_stored_baselines_hold(static):
    pinned = [-0.0117, 0.0173, 0.0474, -0.0214, 0.0732, 0.0471]
    assert static.embed(TEXTS)[0, :6] == pytest.approx(pinned, abs=1e-3)


def test_a_vector_does_not_depend_on_its_batch(static):
    alone = np.vstack([static.embed([text]) for text in TEXTS])
    assert np.array_equal(static.embed(TEXTS * 100)[:3], alone)


def test_odd_texts_give_unit_vectors(static):
    vectors = static.embed(["", " \n\t", "🎉🎉", "\x00", "cut \ud83d", "[SEP]", "驚き", "a b " * 2_000_000])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=5e-3)
    assert static.embed([]).shape == (0, 256)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(text=st.text(" \n\t\x0c\xa0\u0301'.-#abé中🎉1", max_size=30))
def test_word_by_word_gives_the_tokenizers_own_tokens(tokenizers, text):
    ours, plain = tokenizers
    expected = [each for each in plain.encode(head_of(text)).ids[1:-1] if each != UNKNOWN]
    assert ours.of_all([text])[0].tolist() == expected


def test_another_cpus_rounding_gives_the_same_table():
    chance = np.random.default_rng(0)
    vectors = chance.standard_normal((1000, 384), np.float32)
    rounded = vectors + 1e-6 * chance.standard_normal(vectors.shape, np.float32)
    assert np.allclose(distill.make_table(vectors), distill.make_table(rounded), atol=1e-3)


def test_of_workers_that_start_together_one_makes_the_table(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(distill, "_embed_tokens", lambda graph: calls.append(graph) or np.eye(384))
    with ThreadPoolExecutor(3) as workers:
        list(workers.map(distill.distill_into, [tmp_path / "table.npy"] * 3))
    assert len(calls) == 1
    assert np.load(tmp_path / "table.npy").shape[1] == 256


def model2vec(folder, tokenizer_file, **tensors):
    shutil.copy(tokenizer_file, folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "model2vec", "normalize": True}))
    save_file(tensors, folder / "model.safetensors")
    return open_embedder(str(folder))


def test_a_model2vec_folder_gives_the_mean_of_its_weighted_tokens(tmp_path, tokenizer_file, tokenizers):
    chance = np.random.default_rng(0)
    table, weights = chance.standard_normal((50, 8)).astype(np.float16), chance.random(TOKENS)
    mapping = chance.integers(50, size=TOKENS)
    embedder = model2vec(tmp_path, tokenizer_file, embeddings=table, weights=weights, mapping=mapping)
    ids = tokenizers[1].encode(TEXTS[0]).ids[1:-1]
    expected = weights[ids] @ table[mapping[ids]]
    assert embedder.embed(TEXTS)[0] == pytest.approx(expected / np.linalg.norm(expected), abs=4e-3)
    assert embedder.model.startswith("static-")


def test_a_table_that_does_not_fit_its_tokenizer_is_explained(tmp_path, tokenizer_file):
    with pytest.raises(SurpriseError, match="50 vectors for 30,522 tokens"):
        model2vec(tmp_path, tokenizer_file, embeddings=np.ones((50, 8))).embed(TEXTS)


def test_a_token_past_the_table_is_explained(tmp_path, tokenizer_file):
    description = json.loads(tokenizer_file.read_text())
    description["model"]["vocab"]["world"] = TOKENS + 7
    (changed := tmp_path / tokenizer_file.name).write_text(json.dumps(description))
    (folder := tmp_path / "model").mkdir()
    with pytest.raises(SurpriseError, match="no vector for token 30,529"):
        model2vec(folder, changed, embeddings=np.ones((TOKENS, 8))).embed(["hello world"])


def test_a_cache_that_cannot_be_written_is_explained(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SURPRISE_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(SurpriseError, match="choose another place with SURPRISE_CACHE_DIR"):
        StaticEmbedder().embed(TEXTS)


def test_scoring_a_small_file_loads_only_what_it_uses(static, monkeypatch):
    static.embed([])
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = run_cli("score", "-", stdin="\n".join(json.dumps({"content": text}) for text in TEXTS))
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "tokenizers" in loaded) == (0, True)
    unused = "aiokafka fastapi faust huggingface_hub matplotlib onnxruntime redis scipy.stats sklearn"
    assert loaded.isdisjoint(unused.split())
