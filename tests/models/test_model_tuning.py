"""simdfrag.torch.tune. The oracle is a float64 copy of the model, run by PyTorch alone."""

import collections
import copy
import pickle

import pytest
from support import Library

import simdfrag as sf

pytestmark = pytest.mark.integration
torch, sft = Library("torch"), Library("simdfrag.torch")
models = Library("support.torch_models")


def absorbing(x):
    return (x + 100) - 100


def tuned(model, *inputs, bound, **keywords):
    """Also shows that the model is left alone, and that the code gives the same bits."""
    before = copy.deepcopy(model)
    better = sft.tune(model, *inputs, max_error=bound, **keywords)
    assert all(map(torch.equal, model.state_dict().values(), before.state_dict().values()))
    assert {p.dtype for p in model.parameters()} == {p.dtype for p in before.parameters()}
    assert "simdfrag" not in better.tuning.code
    assert better.tuning.code in better.explain()
    exec(better.tuning.code, {"model": before})
    with torch.no_grad():
        outputs = [copy.deepcopy(better)(*inputs, **keywords), before(*inputs, **keywords)]
    assert torch.equal(*(x if isinstance(x, torch.Tensor) else x[0] for x in outputs))
    with torch.autocast("cpu", enabled=False):
        assert models.error_of(outputs[0], model, *inputs, **keywords) <= bound
    return better


def test_only_the_faulty_module_is_widened():
    model, x = models.around(torch.tanh, absorbing, torch.relu)
    better = tuned(model, x, bound=2e-3)
    edits = better.tuning.edits
    assert (edits.widened, edits.narrow_inputs, better(x).dtype) == (("3",), ("4",), torch.half)
    assert better.tuning.bytes_after == better.tuning.bytes_before
    assert better[0].weight.data_ptr() == model[0].weight.data_ptr()
    assert torch.equal(pickle.loads(pickle.dumps(better))(x), better(x))
    assert sft.check(better, x).normwise == pytest.approx(better.tuning.after)


def test_a_sound_model_gets_no_edits():
    better = tuned(*models.around(torch.tanh), bound=1e-2)
    assert (better.tuning.code, better.tuning.before) == ("", better.tuning.after)


def test_an_overflowed_value_stays_wide_until_a_norm():
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(8, 64), nn.Identity(), nn.LayerNorm(64), nn.Linear(64, 8)
    ).half()
    model[0].weight.data *= 1000
    better = tuned(model, torch.randn(5, 8).half() * 200, bound=2e-3)
    assert better.tuning.before == float("inf")
    assert better[3].weight.dtype == torch.half
    assert "0: overflow in linear" in better.explain()


def test_a_tight_bound_takes_float32_throughout_and_an_impossible_one_says_so():
    model, x = models.around(torch.tanh)
    assert tuned(model, x, bound=1e-6)(x).dtype == torch.float32
    with pytest.raises(sf.accuracy.TuneError, match=r"best reached is \d\.\d+e-0[78]") as caught:
        sft.tune(model, x, max_error=1e-12)
    assert models.error_of(caught.value.best(x), model, x) < 1e-6
    assert "NOT within" in caught.value.best.explain()


def test_tied_weights_and_buffers_that_are_written():
    torch.manual_seed(0)
    better = tuned(models.Cached().half(), torch.tensor([3, 1, 4]), bound=1e-3)
    assert better.head.weight is better.embed.weight
    assert (better.calls, int(better.length), bool(better.keys.any())) == (0, 0, False)


def test_under_autocast():
    model, x = models.around(absorbing, torch.tanh, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        assert "1" in tuned(model, x, bound=1e-2).tuning.edits.widened
        assert "autocast" in tuned(model, x, bound=1e-5).tuning.code


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_transformers(family):
    model, tokens = models.tiny(family, "eager", torch.bfloat16), torch.arange(12)[None]
    tuned(model, tokens, bound=sft.check(model, tokens).normwise * 0.6)


def test_flan_t5():
    model, inputs = models.pretrained(models.T5)
    tuning = tuned(model, bound=1e-3, **inputs).tuning
    assert tuning.bytes_after < 1.05 * tuning.bytes_before
    assert [*tuning.reasons] == [f"encoder.block.{i}.layer.1.DenseReluDense.wo" for i in (6, 7)]


def test_bad_arguments():
    model, x = models.around(torch.tanh)
    with pytest.raises(TypeError, match=r"edits a torch\.nn\.Module"):
        sft.tune(absorbing, x)
    with pytest.raises(ValueError, match="zero or more"):
        sft.tune(model, x, max_error=-1)
    with pytest.raises(ValueError, match="dropout is on"):
        sft.tune(torch.nn.Dropout(), x)


def test_a_noisy_model_is_measured_with_the_same_noise():
    model, x = models.around(lambda x: x + torch.randn_like(x), absorbing)
    tuning = sft.tune(model, x, max_error=2e-3).tuning
    assert tuning.after <= 2e-3 < tuning.before
    assert tuning.bytes_after == tuning.bytes_before


def test_odd_names_are_printed_whole():
    layers = {f"feed-forward block {i}": torch.nn.Linear(16, 16) for i in range(12)}
    model = torch.nn.Sequential(collections.OrderedDict(layers)).half()
    tuned(model, torch.randn(5, 16).half(), bound=1e-5)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_computed_weight():
    model, x = models.around(absorbing)
    torch.nn.utils.weight_norm(model[0])
    assert sft.tune(model, x, max_error=2e-3).tuning.edits.widened == ("1",)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_with_padding():
    model, x, padding = models.padded_encoder(torch.half)
    better = sft.tune(model, x, src_key_padding_mask=padding, max_error=4e-4)
    with torch.no_grad():
        truth = copy.deepcopy(model).double()(x.double(), src_key_padding_mask=padding)[~padding]
        output = better(x, src_key_padding_mask=padding)
        exec(better.tuning.code, {"model": model})
        assert torch.equal(model(x, src_key_padding_mask=padding), output)
    assert better.tuning.edits.unnested == ("",)
    assert (output[~padding] - truth).norm() < 5e-4 * truth.norm()
