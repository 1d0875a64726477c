"""Tensor ops, kernels, programs and a user's ops give their usual results inside torch.compile."""

import numpy as np
import pytest
from support import Library, assert_same_bits, run_python
from support.array_calls import CALLS, blend
from support.replays import WARM

import simdfrag as sf

torch = Library("torch")
pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),  # PyTorch's, of its own code
]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield


@sf.program
def double_rows(x, y):
    y.store((sf.program_id(), 0), x.load((sf.program_id(), 0), 8) * 2)


@sf.op
def twice(x):
    return sf.add(x, x)


def model(x, gain):
    y = sf.mac(sf.softmax(x + 1), x, x) * 2
    y = twice(blend(y, x, gain)) + 1
    out = torch.empty_like(y)
    double_rows[y.shape[0]](y, out)
    with sf.target("reference"):
        sf.exp(-out, out=y)
    return (y + 1).to(getattr(torch, sf.result_type(y, gain).name))


@pytest.mark.parametrize(
    "backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_a_model_that_mixes_the_two(backend):
    compiled = torch.compile(model, backend=backend)
    for step, rows in enumerate([4] * WARM + [3, 5, 7]):
        x = torch.from_numpy(sf.normal((rows, 8), seed=step, dtype=sf.float32))
        assert torch.equal(compiled(x, step / 8), model(x, step / 8))


def test_every_function_of_arrays():
    calls = [call.swapped(torch.from_numpy) for call in CALLS.values()]

    @torch.compile(backend="eager")
    def run_all(calls):
        results = []
        for call in calls:
            results.append(call.function(*call.args, **call.keywords))
        return results

    for name, call, result in zip(CALLS, calls, run_all(calls), strict=True):
        assert torch.equal(result, call()), name


WEIGHT, GAIN = np.full(4, 3, sf.bfloat16), sf.bfloat16(2)
scaled = sf.kernel(lambda x, gain: x * gain)
WITHOUT_TENSORS = {
    "arange": lambda x: sf.add(x, sf.arange(4)),
    "full": lambda x: sf.add(x, sf.full(4, 1.5)),
    "normal": lambda x: sf.add(x, sf.normal(4, seed=0)),
    "numbers": lambda x: x * sf.mac(0.1, sf.rsqrt(3.0), 0.3),
    "a list": lambda x: x * sf.sum([1.0, 2.0]),
    "a bfloat16 array": lambda x: sf.rms_norm(x, WEIGHT),
    "a bfloat16 scalar": lambda x: scaled(x, GAIN),
}


@pytest.mark.parametrize("name", WITHOUT_TENSORS)
def test_arguments_that_dynamo_passes_over(name):
    function, x = WITHOUT_TENSORS[name], torch.arange(4.0)
    compiled = torch.compile(function, backend="aot_eager")
    for _ in range(WARM):
        assert torch.equal(compiled(x), function(x))


def test_pytorchs_own_ops_are_still_compiled():
    graphs = []
    compiled = torch.compile(
        lambda x: sf.softmax(x.sin()).cos(), backend=lambda graph, _: graphs.append(graph) or graph
    )
    compiled(torch.ones(3))
    methods = [[n.target for n in g.graph.nodes if n.op == "call_method"] for g in graphs]
    assert methods == [["sin"], ["cos"]]


def test_an_op_or_a_kernel_may_be_compiled_itself_and_take_numpy_arrays():
    x = np.arange(3, dtype=sf.half)
    for function in (sf.softmax, sf.kernel(lambda x: x * x), twice):
        assert_same_bits(torch.compile(function, backend="eager")(x), function(x))


@pytest.mark.parametrize(
    "modules", ["simdfrag, torch", pytest.param("torch, simdfrag", marks=pytest.mark.slow)]
)
def test_either_may_be_imported_first(modules):
    script = f"""
        import {modules}
        x = torch.ones(4)
        print(torch.compile(lambda x: simdfrag.softmax(x), backend="eager")(x).tolist())
    """
    done = run_python(script)
    assert (done.stdout.strip(), done.stderr) == (str([0.25] * 4), "")
