"""simdfrag.torch.check. The oracle is a float64 copy of the model, run by PyTorch alone."""

import collections
import copy
import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pytest
from support import Library

import simdfrag as sf
from simdfrag.cli import main as cli

pytestmark = pytest.mark.integration
torch, sft = Library("torch"), Library("simdfrag.torch")
models = Library("support.torch_models")


def checked(model, *inputs, **keywords):
    report = sft.check(model, *inputs, **keywords)
    with torch.no_grad():
        output = copy.deepcopy(model)(*inputs, **keywords)
    expected = models.error_of(output, model, *inputs, **keywords)
    first = next(iter(report.outputs.values()))
    assert first == pytest.approx(math.inf if math.isnan(expected) else expected, rel=1e-3)
    return report


def overflowing(x):
    large = x * 300
    return x / (large * large).mean(-1, keepdim=True).sqrt() * 300  # fault


def vanishing(x):
    small = x * 1e-4
    squares = small * small  # fault
    return small / squares.mean(-1, keepdim=True).sqrt()


def absorbing(x):
    coarse = x + 100  # fault
    return coarse - 100


def fading(x):
    return (x * 2e-6) * 1e3 * 1e3  # fault


def negative_root(x):
    return ((x + 40) - 40 - x + 1e-3).sqrt()  # fault


@pytest.mark.parametrize(
    ("function", "kind", "op"),
    [
        (overflowing, "overflow", "multiply"),
        (vanishing, "underflow", "multiply"),
        (absorbing, "absorption", "add"),
        (fading, "underflow", "multiply"),
        (negative_root, "invalid", "sqrt"),
    ],
)
def test_a_planted_fault_is_first(function, kind, op):
    report = checked(*models.around(torch.tanh, function, torch.relu))
    first = report.findings[0]
    assert (first.module, first.kind, first.op, first.file) == ("3", kind, op, __file__)
    assert first.source.endswith("# fault")
    assert first.effect == pytest.approx(report.normwise, rel=0.3)
    assert report.untracked == ()


def test_an_infinity_that_does_no_harm_is_no_finding():
    report = checked(*models.around(lambda x: torch.tanh((x * 100) ** 3)))
    assert "overflow" not in {f.kind for f in report.findings + report.roundings}
    assert {layer.module for layer in report.layers if layer.headroom < 1} == {"1"}


def test_findings_are_in_the_order_of_their_effects():
    def coarse(step):
        return lambda x: (x + step) - step

    model, x = models.around(coarse(16), coarse(256), coarse(2))
    report = checked(model, x)
    assert report.findings[0].module == "3"
    assert sum(layer.effect for layer in report.layers) == pytest.approx(report.normwise, rel=0.05)
    errors = {layer.module: layer.error for layer in report.layers}
    assert errors["3"] > 5 * errors["2"] > errors["0"]
    model[3].function = torch.positive
    assert checked(model, x).findings[0].module == "1"


def test_a_sound_model_has_no_findings_and_an_infinite_output_is_never_sound():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(9, 9).half(), torch.randn(4, 9).half()
    assert checked(layer, x).findings == ()
    layer.weight.data *= 3000
    report = checked(layer, x * 100)
    assert (report.normwise, report.max_ulp, report.findings[0].kind) == (
        math.inf, math.inf, "overflow"
    )  # fmt: skip


def test_writes_views_ties_and_caches_are_followed_and_undone():
    torch.manual_seed(0)
    model, tokens = models.Cached().half(), torch.tensor([3, 1, 4])
    with torch.no_grad():
        model(tokens[:2])
    before = copy.deepcopy(model.state_dict())
    assert checked(model, tokens).findings[0].source.endswith("# fault")
    assert all(torch.equal(x, model.state_dict()[name]) for name, x in before.items())
    assert (model.calls, len(model.seen), model.head.weight.dtype) == (1, 1, torch.half)
    assert model.head.weight is model.embed.weight


def test_an_input_and_the_statistics_of_a_norm_stay_as_they_were():
    norm, x = torch.nn.BatchNorm1d(4).half(), torch.randn(9, 4).half()
    model, kept = torch.nn.Sequential(torch.nn.ReLU(inplace=True), norm), x.clone()
    assert 0 < sft.check(model, x).normwise < 2e-3
    assert torch.equal(x, kept)
    assert not norm.running_mean.any()
    assert not norm.num_batches_tracked


@pytest.mark.parametrize("name", ["encoder", "lstm", "convolution", "wide"])
@pytest.mark.parametrize("dtype", ["half", "bfloat16"])
def test_pytorchs_own_layers(name, dtype):
    nn = torch.nn
    torch.manual_seed(0)
    model = (
        {
            "encoder": lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
            "lstm": lambda: nn.LSTM(16, 16),
            "convolution": lambda: nn.Sequential(
                nn.Conv1d(5, 8, 3), nn.GroupNorm(2, 8), nn.MaxPool1d(2)
            ),
            "wide": lambda: nn.Sequential(nn.Linear(16, 900), nn.GELU(), nn.Linear(900, 700)),
        }[name]()
        .to(getattr(torch, dtype))
        .eval()
    )
    report = checked(model, torch.randn(3, 5, 16).to(getattr(torch, dtype)))
    assert sum(layer.effect for layer in report.layers) == pytest.approx(report.normwise, rel=0.4)
    assert report.untracked == ()


def test_autocast_outside_and_inside_and_inference_mode():
    model, x = models.around(absorbing, dtype=torch.float32)

    def inside(x):
        with torch.autocast("cpu", torch.bfloat16):
            return model(x)

    expected = models.error_of(inside(x), model, x)
    with torch.autocast("cpu", torch.bfloat16):
        outside = sft.check(model, x)
        assert model(x).dtype == torch.bfloat16
    with torch.inference_mode():
        inferring = sft.check(inside, x.clone())
    for report in (outside, sft.check(inside, x), inferring):
        assert report.normwise == pytest.approx(expected)
        assert report.findings[0].module == "1"


def test_nested_outputs_and_keywords():
    @dataclasses.dataclass
    class Output:
        parts: list
        count: object

    def function(x, *, scale):
        return {"out": Output([x * scale, None, absorbing(x)], x.argmax()), "name": "a"}

    report = sft.check(function, torch.randn(99).half(), scale=2)
    assert [*report.outputs] == ["out.parts[0]", "out.parts[2]"]
    assert report.outputs["out.parts[0]"] == 0 < report.normwise < report.outputs["out.parts[2]"]


def test_noise_is_the_same_in_both_runs():
    report = sft.check(lambda x: x + torch.randn_like(x), torch.ones(99).half())
    assert 0 < report.normwise < 1e-3


def test_a_decision_inside_tensors_gives_true_figures_and_partial_blame():
    report = checked(*models.around(lambda x: torch.where(x + 512 > 512, x + 9, x)))
    assert "Blame is partial" in str(report)


def test_no_float64_copy_of_the_weights_is_held():
    from torch.profiler import ProfilerActivity, profile

    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).half()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        sft.check(model, torch.randn(2, 1024).half())
    sizes = [event.cpu_memory_usage for event in recorded.events()]
    assert 0 < max(sizes) < 1024 * 1024 * 4


def branching(x):
    return x if (x * x * 1e5).isfinite().all() else -x


def counting(x):
    return x * int((x + 512 > 512).sum())


def comparing(x):
    if (x * 1e5).max().item() < 1e9:
        return x + 1
    return x * 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.nn.Sequential(torch.nn.Dropout(0.5)), r"dropout is on in 0.*model\.eval"),
        (lambda: torch.nn.TransformerEncoderLayer(4, 1).half(), "dropout is on"),
        (lambda: branching, "another branch in float64"),
        (lambda: counting, "another branch in float64"),
        (lambda: comparing, "another branch in float64"),
        (lambda: torch.compile(torch.nn.ReLU()), "compiled or scripted"),
        (lambda: torch.compile(absorbing), "compiled or scripted"),
        (lambda: torch.nn.Sequential(torch.jit.script(torch.nn.ReLU())), "'0' is compiled or"),
        (lambda: torch.nn.Sequential(torch.nn.LazyLinear(3)), "'0' is lazy"),
        (lambda: torch.nn.PReLU(init=1e5).half(), "weight already holds an infinity"),
        (lambda: lambda x: (-x).sqrt(), "no element of the output is finite"),
        (lambda: torch.argmax, "holds no floats"),
        (lambda: lambda x: x.view(torch.int16).view(x.dtype), "bits of a float"),
        (lambda: lambda x: torch.from_numpy(x.numpy().astype("f2")), "outside PyTorch"),
        (lambda: lambda x: x + np.random.default_rng().random(), "other results each time"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_bad_models(make, message):
    with pytest.raises(ValueError, match=message):
        sft.check(make(), torch.linspace(0.01, 3, 40).half().view(10, 4))


def test_the_page_the_json_and_the_progress():
    model, x = models.around(overflowing)
    calls = []
    report = sft.check(model, x, progress=lambda *done: calls.append(done))
    assert calls == sorted(calls)
    assert calls[-1] == (100, 100)
    page = report.to_html()
    assert page.count("<circle") == 2 * len(report.layers) == 8
    assert "headroom to overflow" in page
    data = json.loads(report.to_json())
    assert (data["findings"][0]["module"], data["layers"][1]["module"]) == ("1", "1")
    assert data["layers"][1]["headroom"] < 1 < data["layers"][0]["headroom"]
    for given in (x, x.numpy()):
        assert sf.accuracy.check(model, given).normwise == report.normwise


def test_the_command_gates_on_the_normwise_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text("import torch\nmodel = torch.nn.Linear(8, 8).half()\n")
    np.save("x.npy", np.random.default_rng(0).normal(size=(50, 8)))
    line = "check net.py:model --input x.npy --max-normwise".split()  # noqa: SIM905
    assert [cli.main([*line, bound]) for bound in ("1e-3", "1e-5")] == [0, 1]
    assert "normwise error" in capsys.readouterr().out
    assert cli.main([*line, "1e-3", "--max-ulp", "0.1"]) == 1


def test_float64_arrays_take_the_type_of_the_weights():
    report = sf.accuracy.check(torch.nn.Linear(8, 8).bfloat16(), np.ones((3, 8)))
    assert report.dtypes == ("bfloat16",)


def test_flan_t5_overflows_in_wo():
    model, inputs = models.pretrained(models.T5)
    report = checked(model, **inputs)
    first = report.findings[0]
    assert (first.kind, first.module) == ("overflow", "encoder.block.7.layer.1.DenseReluDense.wo")
    assert first.source == "hidden_states = self.wo(hidden_states)"
    assert round(report.outputs["logits"], 3) == 0.033
    assert report.normwise == pytest.approx(0.033, rel=0.05)
    assert (report.new_nans, report.untracked) == (0, ())


def test_distilgpt2_overflows_harmlessly():
    model, inputs = models.pretrained(models.GPT2)
    report = checked(model, **inputs)
    assert "overflow" not in {f.kind for f in report.findings + report.roundings}
    assert {x.module.rpartition(".")[2] for x in report.layers if x.headroom < 1} == {"act"}


def test_smollm2_loses_its_residual_in_bfloat16():
    model, inputs = models.pretrained(models.SMOL, torch.bfloat16)
    report = checked(model, **inputs)
    assert "hidden_states = residual + hidden_states" in {f.source for f in report.findings[:3]}


def test_a_cache_that_is_given_is_left_as_it_was():
    model = models.tiny("llama", "sdpa", torch.half)
    tokens = torch.arange(9)[None]
    with torch.no_grad():
        output = model(tokens[:, :8])
    name, cache = next((key, x) for key, x in output.items() if hasattr(x, "get_seq_length"))
    assert 0 < sft.check(model, tokens[:, 8:], **{name: cache}).normwise < 5e-3
    assert cache.get_seq_length() == 8


def test_a_module_that_is_made_on_the_spot_is_part_of_its_caller():
    model, x = models.around(lambda x: models.Of(lambda x: (3000 * x) ** 2 / 9e6)(x))
    report = sft.check(model, x)
    assert (report.findings[0].module, report.findings[0].kind) == ("1", "overflow")
    assert {layer.module for layer in report.layers} == {"", "0", "1", "2"}


def test_modules_that_a_function_calls_are_numbered():
    layers = [torch.nn.Linear(4, 4).half() for _ in range(3)]
    report = sft.check(lambda x: sum(layer(x) for layer in layers), torch.ones(4).half())
    assert [layer.module for layer in report.layers] == ["", "Linear", "Linear#2"]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_padding_that_a_fused_path_skips_is_no_error():
    model, x, padding = models.padded_encoder(torch.half)
    report = sft.check(model, x, src_key_padding_mask=padding)
    assert (report.untracked, model.use_nested_tensor) == ((), True)
    model.use_nested_tensor = False
    assert report.normwise == checked(model, x, src_key_padding_mask=padding).normwise < 1e-3


def test_a_path_that_is_taken_only_unwatched_is_owned_up_to():
    def function(x):
        return x * (1.1 if torch.overrides.has_torch_function((x,)) else 2)

    assert "fused path" in sft.check(function, torch.ones(4).half()).untracked[0].reason


def test_weights_and_shapes_that_a_run_replaces_are_put_back():
    model, x = models.MaxNorm(16, 4).half(), torch.randn(5, 16).half()
    weight = model.weight.clone()
    checked(model, x)
    assert sft.check(lambda x: model.to(x.dtype)(x.unsqueeze_(0)), x).normwise < 1e-3
    assert (model.weight.dtype, x.shape) == (torch.half, (5, 16))
    assert torch.equal(model.weight, weight)


def test_what_a_function_refers_to_is_put_back():
    window = collections.deque([torch.ones(4).half()], maxlen=4)

    def smoothed(x):
        window.append(x / 3)
        return torch.stack([*window]).mean(0)

    assert 0 < sft.check(smoothed, torch.ones(4).half()).normwise < 1e-3
    assert len(window) == 1


def test_an_input_that_is_lost_already_is_named():
    model, x = models.around(torch.tanh)
    x[3, 3] = math.nan
    with pytest.raises(ValueError, match=r"inputs\[0\] already holds"):
        sft.check(model, x)


def test_a_clamp_that_float64_also_has_makes_an_overflow_harmless():
    x = torch.linspace(-3, 3, 50).half()
    assert not sft.check(lambda x: (x * 6e4).clamp(-65504, 65504) * 1e-3, x).findings


def test_a_mixture_of_experts():
    model, tokens = models.experts(torch.half), torch.arange(9)[None]
    report = sft.check(model, tokens)
    with torch.no_grad():
        logits = model(tokens).logits
    model.set_experts_implementation("eager")
    expected = models.error_of(logits, model, tokens)
    assert (report.outputs["logits"], report.untracked) == (pytest.approx(expected, rel=1e-2), ())
