"""Once a call has a plan, C views its tensors. Nothing that Python would do may be lost."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest
from support import Library, any_bits, run_python
from support.replays import WARM, eager, general_replays, ordinary

import simdfrag as sf
from simdfrag.interop.boundary import ForeignCall
from simdfrag.ir.dtypes import BY_NUMPY

pytestmark = pytest.mark.integration

torch = Library("torch")


def in_c(call):
    """The result of a call that has been repeated, and that no Python conversion may see."""
    for _ in range(WARM):
        call()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(ForeignCall, "inward")
        return call()


def described(t):
    flags = t.requires_grad, t.is_inference(), t.storage_offset(), t.device
    data = t.contiguous().reshape(-1).view(torch.uint8).tolist()
    return type(t), t.dtype, t.shape, t.stride(), flags, data


@pytest.mark.parametrize("dtype", BY_NUMPY, ids=str)
def test_each_type_gives_the_tensor_that_python_does(dtype):
    data = torch.from_numpy(any_bits(np.random.default_rng(0), (4, 6), dtype).view(np.uint8))
    t = data.view(getattr(torch, dtype.name))[1:, ::2]
    mask = torch.ones(3, dtype=torch.bool)
    for call in (lambda: sf.copy(t.T), lambda: sf.where(mask, t, t)):
        with ordinary():
            expected = described(call())
        assert described(in_c(call)) == expected


def test_results_options_and_mixed_arguments():
    t, array = torch.randn(3, 8).bfloat16(), np.ones(8, sf.bfloat16)
    both = sf.op(lambda x: (sf.exp(x), sf.max(x)))
    for call in [
        lambda: [sf.add(t.T, t.T)],
        lambda: [sf.add(array, t)],
        lambda: [sf.sum(t, dtype=torch.float32)],
        lambda: [sf.zeros(t.shape, torch.int8, like=t)],
        lambda: [sf.concat([t, t[:1]])],
        lambda: both(t),
    ]:
        with ordinary():
            expected = [*map(described, call())]
        assert [*map(described, in_c(call))] == expected
    assert in_c(lambda: sf.exp(t[0], out=array)) is array
    assert type(in_c(lambda: sf.astype(array, torch.float32))) is np.ndarray


def test_a_growing_tensor_is_replayed():
    cache = torch.randn(3, 40).half()
    with eager():
        before = general_replays()
        for n in range(1, 40):
            with ordinary():
                expected = described(sf.softmax(cache[:, :n]))
            assert described(sf.softmax(cache[:, :n])) == expected
        assert general_replays() - before > 30


def test_only_what_is_written_gets_a_new_version():
    x, out, hidden = torch.ones(8), torch.ones(8), torch.ones(8)
    assert in_c(lambda: sf.add(x, x, out=out)) is out
    in_c(lambda: sf.add(x, x, out=hidden.numpy()))
    assert (x._version, out._version, hidden._version) == (0, WARM + 1, 0)
    with torch.inference_mode():
        made = in_c(lambda: sf.add(x, x))
        assert made.is_inference()
    assert in_c(lambda: sf.add(x, x, out=made)) is made


def test_a_plan_does_not_let_through_what_python_refuses():
    x = torch.ones(4)
    weight = torch.nn.Parameter(x.clone())
    with torch.no_grad():
        assert in_c(lambda: sf.negative(weight)).tolist() == [-1] * 4
    refused = {
        "requires grad": weight,
        "negated view": torch._neg_view(x),
        "dense": x.to_sparse(),
        "meta": x.to("meta"),
    }
    for cause, tensor in refused.items():
        with pytest.raises(TypeError, match=cause):
            sf.negative(tensor)
    for transform in (torch.vmap, torch.func.grad, torch.func.functionalize):
        with pytest.raises(TypeError, match=r"memory|requires grad"):
            transform(lambda y: sf.negative(y[..., 4:]))(
                torch.ones((4, 8) if transform is torch.vmap else 8)
            )


def test_a_subclass_is_left_to_python():
    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), keywords=None):
            seen.append(function.__name__)
            return super().__torch_function__(function, types, args, keywords)

    x, seen = torch.ones(4), []
    in_c(lambda: sf.negative(x))
    assert sf.negative(x.as_subclass(Logged)).tolist() == [-1] * 4
    assert "numpy" in seen


def test_a_keyword_of_a_kernel_reaches_it_as_given():
    kind = sf.kernel(lambda x, *, t: x + isinstance(t, np.dtype))
    x = torch.zeros(4)
    assert in_c(lambda: kind(x, t=np.dtype("f4")))[0] == 1
    assert [kind(x, t=torch.float32)[0] for _ in range(WARM)] == [0] * WARM


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_tracer_still_warns():
    x = torch.ones(4)
    in_c(lambda: sf.negative(x))
    with pytest.warns(torch.jit.TracerWarning):
        torch.jit.trace(lambda x: sf.negative(x) + x, x, check_trace=False)


def test_a_result_frees_its_memory_on_any_thread():
    x = torch.ones(1 << 18)
    in_c(lambda: sf.negative(x))
    tracemalloc.start()
    try:
        results = [sf.negative(x)[1:]]
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] >= x.nbytes
        (thread := threading.Thread(target=results.clear)).start()
        thread.join()
        assert tracemalloc.get_traced_memory()[0] < x.nbytes
    finally:
        tracemalloc.stop()


def test_a_result_may_live_until_exit():
    done = run_python(
        """
        import torch, simdfrag as sf
        torch.kept = [sf.add(torch.ones(4).half(), 1.0) for _ in range(9)]
        print(torch.kept[-1].sum().item())
        """
    )
    assert (done.stdout, done.stderr, done.returncode) == ("8.0\n", "", 0)
