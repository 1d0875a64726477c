"""examples/llm.py with its real weights, which the first run fetches from Hugging Face."""

import json

import numpy as np
import pytest
from support import Library, all_targets, assert_same_bits

import simdfrag as sf
from examples import llm

pytestmark = pytest.mark.wide

torch = Library("torch")
TEXT = llm.CHAT.format("Name the planets of the solar system, from the nearest to the Sun. " * 5)


@pytest.fixture(scope="module")
def model():
    return llm.Model()


@pytest.fixture(scope="module")
def tokens():
    return llm.tokenizer().encode(TEXT).ids


def fed(model, tokens, cuts=()):
    context = llm.Context(model, len(tokens))
    return np.concatenate([context.feed(part, every=True) for part in np.split(tokens, cuts)])


@pytest.fixture(scope="module")
def logits(model, tokens):
    assert len(tokens) > 64  # so that attention has more than one block of keys
    return fed(model, np.array(tokens))


def in_float64(tokens):
    """The Llama architecture, from its stored weights."""
    from safetensors.torch import load_file

    config = json.loads(llm.fetch("config.json").read_bytes())
    stored, functional = load_file(llm.fetch("model.safetensors")), torch.nn.functional
    size = config["hidden_size"] // config["num_attention_heads"]
    rates = config["rope_theta"] ** -(torch.arange(0, size, 2).double() / size)
    turns = torch.exp(1j * torch.outer(torch.arange(len(tokens)).double(), rates))

    def weight(name):
        return stored[f"model.{name}.weight"].double()

    def norm(x, name):
        return functional.rms_norm(x, x.shape[-1:], weight(name), config["rms_norm_eps"])

    def turned(x):
        z = torch.complex(*x.chunk(2, -1)) * turns
        return torch.cat([z.real, z.imag], -1)

    x = weight("embed_tokens")[tokens]
    for at in (f"layers.{i}." for i in range(config["num_hidden_layers"])):
        h = norm(x, at + "input_layernorm")
        q, k, v = (h @ weight(f"{at}self_attn.{p}_proj").T for p in "qkv")
        q, k, v = (y.unflatten(1, (-1, size)).transpose(0, 1) for y in (q, k, v))
        h = functional.scaled_dot_product_attention(
            turned(q), turned(k), v, is_causal=True, enable_gqa=True
        )
        x = x + h.transpose(0, 1).flatten(1) @ weight(at + "self_attn.o_proj").T
        h = norm(x, at + "post_attention_layernorm")
        gate, up = (h @ weight(f"{at}mlp.{p}_proj").T for p in ("gate", "up"))
        x = x + (functional.silu(gate) * up) @ weight(at + "mlp.down_proj").T
    return (norm(x, "norm") @ weight("embed_tokens").T).numpy()


def test_logits_are_those_of_pytorch_in_float64(tokens, logits):
    exact = in_float64(tokens)
    errors = np.linalg.norm(logits - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert np.median(errors) < 4e-3  # some hundreds of roundings to half, each of up to 2^-11
    assert errors.max() < 0.05
    assert np.mean(logits.argmax(1) == exact.argmax(1)) > 0.97


@pytest.mark.parametrize(
    "cuts", [[1], [7, 9, 63, 65], range(1, 80)], ids=["one", "chunks", "steps"]
)
@pytest.mark.parametrize("count", [1, 3])
def test_neither_chunks_nor_threads_change_a_bit(model, tokens, logits, threads, count, cuts):
    threads(count)
    assert_same_bits(fed(model, np.array(tokens), list(cuts)), logits)


def test_the_last_token_alone(model, tokens, logits):
    assert_same_bits(llm.Context(model, 500).feed(tokens), logits[-1])


@pytest.mark.parametrize("name", all_targets()[:-1])
def test_the_target_changes_no_bit(model, tokens, logits, name):
    with sf.target(name):
        assert_same_bits(fed(model, np.array(tokens[:4]), [3]), logits[:4])


def test_it_answers(capsys):
    llm.main(["--tokens", "20", "What is the capital of France?"])
    assert "Paris" in capsys.readouterr().out


def test_bad_input(model, tmp_path):
    context = llm.Context(model, 2)
    for tokens in ([], [1, 2, 3], [10**6], [-1]):
        with pytest.raises(IndexError if len(tokens) == 1 else ValueError):
            context.feed(tokens)
    assert context.length == 0
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        llm.Model(tmp_path)
    for arguments in (["--tokens", "-3"], ["--model", str(tmp_path)]):
        with pytest.raises(SystemExit, match="2"):
            llm.main([*arguments, "hi"])
