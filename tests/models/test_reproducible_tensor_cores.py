"""simdfrag.torch.reproducible(tensor_core=), against simdfrag's ops called directly."""

import pytest
from support import Library

import simdfrag as sf

pytestmark = pytest.mark.integration
torch, sft = Library("torch"), Library("simdfrag.torch")
models, F = Library("support.torch_models"), Library("torch.nn.functional")


@pytest.fixture(autouse=True)
def uncompiled():
    with sf.target("reference"):
        yield


def operands(dtype):
    torch.manual_seed(0)
    return torch.randn(2, 4, 40).to(getattr(torch, dtype))


CALLS = {
    "x @ y.T": "matmul(x, y.T)",
    "torch.mm(x, y.T, out=x.new_empty(4, 4))": "matmul(x, y.T)",
    "torch.bmm(x[None], y.T[None])": "matmul(x, y.T)[None]",
    "torch.mv(x, y[0])": "matmul(x, y[0])",
    "x[0].dot(y[0])": "torch.as_tensor(matmul(x[0], y[0]))",
    "torch.einsum('ij,kj->ik', x, y)": "matmul(x, y.T)",
    "F.linear(x, y[0])": "matmul(x, y[0])",
    "F.linear(x, y, x[:, 0])": "linear(x, y, x[:, 0])",
    "F.linear(x, torch.nn.Parameter(y))": "linear(x, y)",
    "torch.addmm(x[:, 0], x, y.T)": "linear(x, y, x[:, 0])",
    "torch.baddbmm(x[:, :4], x[None], y.T[None], alpha=2)": "matmul(x, y.T)[None] * 2 + x[:, :4]",
    "F.scaled_dot_product_attention(x, y, y, is_causal=True)": "attention(x, y, y, causal=True)",
    "F.scaled_dot_product_attention(query=x, key=y, value=y)": "attention(x, y, y)",
}


@pytest.mark.parametrize("call", CALLS)
def test_each_product_runs_on_the_unit_or_is_refused(call):
    x, y = operands("float32")
    names = {"torch": torch, "F": F, "x": x, "y": y}

    def direct(tensor_core):
        ops = {
            op.__name__: lambda *args, op=op, **more: op(*args, **more, tensor_core=tensor_core)
            for op in (sf.matmul, sf.linear, sf.attention)
        }
        return eval(CALLS[call], names | ops)

    assert not torch.equal(direct("hopper"), direct(None))
    with sft.reproducible(tensor_core="hopper"):
        on_the_unit = eval(call, names)
    with sft.reproducible(tensor_core="volta", tf32=False):
        on_the_chain = eval(call, names)
    assert torch.equal(on_the_unit, direct("hopper"))
    assert torch.equal(on_the_chain, direct(None))
    refusal = pytest.raises(sft.UncoveredOpError, match=r"volta .* float32 .* tf32=False")
    with refusal, sft.reproducible(tensor_core="volta"):
        eval(call, names)


@pytest.mark.parametrize(("dtype", "name"), [("bfloat16", "turing"), ("float64", "hopper")])
def test_a_type_that_the_unit_lacks_is_listed(dtype, name):
    x, y = operands(dtype)
    warns = pytest.warns(RuntimeWarning, match="aten.linear")
    with warns, sft.reproducible(strict=False, tensor_core=name) as uncovered:
        result = F.linear(x, torch.nn.Parameter(y))
        counts = x.long() @ y.long().T
    assert uncovered == ["aten.linear"]
    assert torch.equal(result, F.linear(x, y))
    assert torch.equal(counts, x.long() @ y.long().T)


@pytest.mark.parametrize("name", ["pascal", "Hopper", "", True, ["hopper"]])
def test_a_bad_name_is_refused_on_entry(name):
    threads = torch.get_num_threads()
    with pytest.raises(ValueError, match="one of 'volta'"), sft.reproducible(tensor_core=name):
        pytest.fail("the block was entered")
    assert torch.get_num_threads() == threads
    assert torch.is_grad_enabled()


def test_a_model_has_the_bits_of_its_generation():
    torch.manual_seed(0)
    inner, outer = torch.nn.Linear(512, 48).half(), torch.nn.Linear(16, 512).half()
    x = torch.randn(2, 32, 512).half()

    def model(x):
        return outer(F.scaled_dot_product_attention(*inner(x).chunk(3, -1), is_causal=True))

    results = []
    for name in ("volta", "hopper"):
        with sft.reproducible(tensor_core=name):
            results.append(model(x))
            assert torch.equal(model(x[1, :5]), results[-1][1, :5])
            for _ in range(3):  # by the last, the weights are packed
                assert torch.equal(model(x[1, :1]), results[-1][1, :1])
        with torch.no_grad():
            parts = sf.linear(x, inner.weight, inner.bias, tensor_core=name).chunk(3, -1)
            mixed = sf.attention(*parts, causal=True, tensor_core=name)
            direct = sf.linear(mixed, outer.weight, outer.bias, tensor_core=name)
        assert torch.equal(results[-1], direct)
    assert not torch.equal(*results)


@pytest.mark.parametrize(("family", "attention"), [("llama", "sdpa"), ("gpt2", "eager")])
def test_a_transformers_row_keeps_its_bits(family, attention):
    model = models.tiny(family, attention, torch.half)
    tokens = torch.arange(3, 3 + 2 * 20).view(2, 20)
    mask = (torch.arange(20) < torch.tensor([[7], [20]])).long()
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    with sft.reproducible(tensor_core="ampere"):
        padded = model(input_ids=tokens, attention_mask=mask)[0][0, :7]
        made = model.generate(tokens[:1, :5], max_new_tokens=3, pad_token_id=0, **options)
        prefilled = model(made.sequences[:, :-1]).logits[:, 4:]
        assert torch.equal(model(input_ids=tokens[:1, :7])[0][0], padded)
    assert torch.equal(torch.stack(made.logits, 1), prefilled.float())
    plain = model(input_ids=tokens[:1, :7])[0][0].detach().float()
    assert (padded - plain).norm() < 4 * torch.finfo(torch.half).eps * plain.norm()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("outer", "inner"), [(None, "hopper"), ("hopper", None)])
def test_the_innermost_block_chooses_the_unit(call, outer, inner):
    x, y = operands("float32")
    names, alone = {"torch": torch, "F": F, "x": x, "y": y}, {}
    for unit in (outer, inner):
        with sft.reproducible(tensor_core=unit):
            alone[unit] = eval(call, names)
    with sft.reproducible(tensor_core=outer):
        with sft.reproducible(tensor_core=inner):
            assert torch.equal(eval(call, names), alone[inner])
        assert torch.equal(eval(call, names), alone[outer])
