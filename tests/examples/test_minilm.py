"""examples/minilm.py with its real weights, which the first run fetches from Hugging Face."""

import numpy as np
import pytest
from support import all_targets, assert_same_bits
from workloads import minilm_in_torch

import simdfrag as sf
from examples import minilm

pytestmark = pytest.mark.wide

SENTENCES = [
    "A cat sits on the mat.",
    "A kitten is resting on a rug.",
    "Bond yields fell sharply after the central bank's surprise announcement on Tuesday.",
    "",
    "Half precision has eleven bits of significand, so each rounding matters. " * 6,
]


@pytest.fixture(scope="module")
def model():
    return minilm.load()


@pytest.fixture(scope="module")
def batch():
    return minilm.tokenise(SENTENCES)


@pytest.fixture(scope="module")
def embeddings(model, batch):
    return minilm.encode(model, *batch)


def test_tokens_are_padded_to_the_longest_and_truncated():
    tokens, mask = minilm.tokenise(["Hello world", "hello"])
    assert tokens.tolist() == [[101, 7592, 2088, 102], [101, 7592, 102, 0]]
    assert mask.tolist() == [[True] * 4, [True] * 3 + [False]]
    assert minilm.tokenise(["word " * 600])[0].shape == (1, 256)


def test_the_weights_are_half(model):
    assert {x.dtype for x in model.values()} == {np.dtype(sf.half)}


def test_embeddings_are_those_of_pytorch_in_float64(batch, embeddings):
    import torch

    exact = minilm_in_torch("float64")(*map(torch.tensor, batch)).numpy()
    # The vectors have length 1, so this is a relative error: a few roundings to half, of 2^-11.
    assert np.linalg.norm(embeddings - exact, axis=1).max() < 2.5e-3


@pytest.mark.parametrize("count", [1, 2, 5])
def test_threads_change_no_bit(model, batch, embeddings, threads, count):
    threads(count)
    assert_same_bits(minilm.encode(model, *batch), embeddings)


@pytest.mark.parametrize("rows", [[0], [1], [2], [3], [4], [2, 0], [3, 1, 1]], ids=str)
def test_the_batch_and_its_padding_change_no_bit(model, batch, embeddings, rows):
    assert batch[1][4].sum() > 64  # so a short sentence has a whole block of masked keys
    tokens, mask = minilm.tokenise([SENTENCES[row] for row in rows])
    assert_same_bits(minilm.encode(model, tokens, mask), embeddings[rows])


@pytest.mark.parametrize("name", all_targets())
def test_the_target_changes_no_bit(model, name):
    # The reference interprets each op and a GPU may be emulated: they get a layer and three tokens.
    slow = name in ("reference", "cuda")
    tokens, mask = minilm.tokenise(["cat"] if slow else SENTENCES[:3])
    layers = 1 if slow else minilm.LAYERS
    with sf.target(all_targets()[0]):
        expected = minilm.encode(model, tokens, mask, layers)
    with sf.target(name):
        assert_same_bits(minilm.encode(model, tokens, mask, layers), expected)


def test_the_command_reads_a_folder_and_finds_the_like_sentences(tmp_path, capsys):
    arguments = ["--model", str(tmp_path), *SENTENCES[:3]]
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        minilm.main(arguments)
    for name in ("model.safetensors", "tokenizer.json"):
        (tmp_path / name).symlink_to(minilm.fetch(name))
    minilm.main(arguments)
    itself, kitten, bonds = map(float, capsys.readouterr().out.split()[:3])
    assert itself == 1
    assert kitten > 0.5 > 0.2 > bonds
