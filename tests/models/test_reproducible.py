"""simdfrag.torch.reproducible. Values are held to PyTorch's own float64."""

import pytest
from support import Library

import simdfrag as sf

pytestmark = pytest.mark.integration
torch, sft = Library("torch"), Library("simdfrag.torch")
models, F = Library("support.torch_models"), Library("torch.nn.functional")


def assert_same(a, b):
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    assert torch.equal(*(x.contiguous().view(torch.uint8) for x in (a, b)))


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "t5"])
@pytest.mark.parametrize(("attention", "dtype"), [("sdpa", "half"), ("eager", "bfloat16")])
def test_a_row_keeps_its_bits(family, attention, dtype, threads):
    model = models.tiny(family, attention, getattr(torch, dtype))
    tokens = torch.arange(3, 3 + 3 * 30).view(3, 30) % 99
    mask = (torch.arange(30) < torch.tensor([[11], [30], [20]])).long()

    def first_row(rows, length):
        inputs = {"input_ids": tokens[:rows, :length], "attention_mask": mask[:rows, :length]}
        if family == "t5":
            inputs["decoder_input_ids"] = tokens[:rows, :11]
        return model(**inputs)[0][0, :11]

    with sft.reproducible():
        alone = first_row(1, 11)
        assert_same(first_row(3, 30), alone)
        threads(1)
        with sf.target("scalar"):
            assert_same(first_row(1, 11), alone)
    plain = first_row(1, 11).detach().float()
    assert (alone - plain).norm() < 4 * torch.finfo(alone.dtype).eps * plain.norm()


@pytest.mark.parametrize("family", ["llama", "gpt2", "t5"])
def test_decoding_has_the_bits_of_prefilling(family):
    model, prompt = models.tiny(family, "sdpa", torch.half), torch.arange(5, 65)[None]
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    with sft.reproducible():
        made = model.generate(prompt, min_new_tokens=8, max_new_tokens=8, pad_token_id=0, **options)
        text = made.sequences[:, :-1]
        whole = model(prompt, decoder_input_ids=text) if family == "t5" else model(text)
    assert_same(torch.stack(made.logits, 1), whole.logits[:, -8:].float())


def test_smollm2_decodes_as_it_prefills():
    model, inputs = models.pretrained(models.SMOL)
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    with sft.reproducible():
        made = model.generate(**inputs, min_new_tokens=5, max_new_tokens=5, **options)
        whole = model(made.sequences[:, :-1]).logits
    assert_same(torch.stack(made.logits, 1), whole[:, -5:].float())


def test_t5_keeps_its_buckets():
    from transformers.models.t5.modeling_t5 import T5Attention

    distances = torch.arange(-3000, 3000)
    for both_ways in (False, True):
        with sft.reproducible():
            ours = T5Attention._relative_position_bucket(distances, both_ways)
        assert torch.equal(ours, T5Attention._relative_position_bucket(distances, both_ways))


CALLS = [
    "x + 0.1", "0.1 - x", "x * y", "x / y", "1 / x", "x.add(y, alpha=0.3)", "x.clone().mul_(1.1)",
    "torch.div(x, 3, out=torch.empty_like(x))", "x * torch.arange(6)", "x ** 2", "x ** 3", "x ** y",
    "2 ** x", "x.pow(0.5)", "x.sqrt()", "x.rsqrt()", "x.exp()", "x.log()", "x.sin()", "x.tanh()",
    "x.erf()", "x.sigmoid()", "F.silu(x)", "F.silu(x.clone(), inplace=True)", "F.gelu(x)",
    "F.gelu(x, approximate='tanh')", "x.sum()", "x.sum((0, 1), keepdim=True)", "x.mean(-1)",
    "x.mean()", "x.var(0)", "x.var(False)", "x.std(1, correction=0)", "x.norm(dim=1)",
    "F.normalize(x)", "x.cumsum(0)", "x.softmax(0)", "x.log_softmax(-1)", "x[0, 0].exp()",
    "F.layer_norm(x, (6,), y[0], y[1])", "F.layer_norm(x, (4, 6))", "F.rms_norm(x, (6,), eps=0.1)",
    "x @ y.T", "x[0] @ y[0]", "torch.mv(x, y[0])", "F.linear(x, y, x[:, 0])", "F.linear(x, y[0])",
    "torch.addmm(x[:, :4], x, y.T, beta=0.5, alpha=2)", "torch.einsum('ij,kj->ik', x, y)",
    "F.scaled_dot_product_attention(x[None], y[None], y[None], is_causal=True)",
    "torch.arange(1, 2, 0.25, dtype=x.dtype)", "x.square()", "x[x > 1].clamp(max=1.2)",
]  # fmt: skip


@pytest.mark.parametrize("dtype", ["half", "float32"])
@pytest.mark.parametrize("call", CALLS)
def test_a_covered_op_means_what_pytorchs_does(call, dtype):
    torch.manual_seed(0)
    x, y = (torch.rand(2, 4, 6) + 0.5).to(getattr(torch, dtype))
    names = {"torch": torch, "F": F, "x": x, "y": y}
    with sft.reproducible():
        ours = eval(call, names)
    assert ours.dtype == eval(call, names).dtype
    truth = eval(call, names | {"x": x.double(), "y": y.double()})
    bound = 4 * torch.finfo(x.dtype).eps
    torch.testing.assert_close(ours.double(), truth, rtol=bound, atol=bound)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("x.lgamma()", "lgamma"),
        ("x.cumprod(0)", "cumprod"),
        ("F.conv1d(x[None], x[None])", "convolution"),
        ("x.double().exp()", "exp"),
        ("torch.randn(3)", "randn"),
        ("F.dropout(x)", "bernoulli_"),
        ("x.index_put((torch.tensor([0, 0]),), x[:2], accumulate=True)", "index_put"),
        ("torch.arange(4).lgamma()", "lgamma"),
    ],
)
def test_an_op_that_may_vary_is_named(call, name):
    names = {"torch": torch, "F": F, "x": torch.ones(2, 3).half()}
    with pytest.raises(sft.UncoveredOpError, match=f"aten.{name} is not"), sft.reproducible():
        eval(call, names)
    with pytest.warns(RuntimeWarning, match=name), sft.reproducible(strict=False) as uncovered:
        eval(call, names)
    assert uncovered[0] == f"aten.{name}"


def test_a_packed_weight_follows_its_changes():
    layer, x = torch.nn.Linear(8, 8, bias=False).half(), torch.ones(1, 8).half()
    changes = [
        lambda w: w.fill_(1),
        lambda w: w.data.mul_(2),
        lambda w: setattr(w, "data", w.data + 1),
        lambda w: w.detach().numpy().fill(4),
    ]
    with sft.reproducible():
        for value, change in enumerate(changes, 1):
            change(layer.weight)
            assert {layer(x)[0, 0].item() for _ in range(5)} == {8 * value}


def test_autocast_inference_mode_and_mixed_types():
    layer, x = torch.nn.Linear(40, 8), torch.randn(3, 40)
    with sft.reproducible():
        expected = F.linear(*(t.bfloat16() for t in (x, layer.weight, layer.bias)))
        with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
            assert_same(layer(x), expected)
        with pytest.raises(RuntimeError, match="same dtype"):
            layer(x.half())
    assert layer(x).requires_grad


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused():
    x = torch.ones(3)
    for script in (torch.jit.script(torch.nn.GELU()), torch.jit.trace(torch.lgamma, x)):
        with sft.reproducible(), pytest.raises(sft.UncoveredOpError, match="TorchScript"):
            script(x)
        with pytest.warns(match="TorchScript"), sft.reproducible(strict=False):
            inside = script(x)
        assert torch.equal(inside, script(x))


def test_a_packed_weight_that_is_transposed_in_place():
    layer, x = torch.nn.Linear(100, 100), torch.randn(1, 100)
    with sft.reproducible():
        for _ in range(4):
            layer(x)
        layer.weight.data = layer.weight.data.t()
        assert torch.equal(layer(x), layer(x.expand(20, 100))[:1])
        assert torch.allclose(layer(x), x @ layer.weight.t() + layer.bias, atol=1e-5)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("weighted", [False, True])
def test_cross_entropy(reduction, weighted):
    logits, labels = torch.randn(6, 40), torch.tensor([3, -100, 39, 0, 3, 7])
    options = {"weight": torch.rand(40) if weighted else None, "reduction": reduction}
    with sft.reproducible():
        loss = torch.nn.functional.cross_entropy(logits, labels, **options)
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits, labels, **options))
