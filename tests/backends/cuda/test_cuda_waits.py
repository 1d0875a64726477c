"""Which calls wait for the GPU, and what a call does while a CUDA graph is captured."""

import gc
import re
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, normal
from support.array_calls import CALLS, INDICES, MASK, ROW, VIEWS, Call, X, Y
from support.fake_frameworks import Producer
from support.replays import WARM, replays

import simdfrag as sf

to_device = sf.cuda.to_device
pytestmark = pytest.mark.usefixtures("gpu")

PAGE = Path(__file__).parents[3] / "docs" / "guide" / "cuda.md"
STALLS = (
    *("cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"),
    *("cuMemAlloc", "cuMemFree", "cuModuleLoadData"),
)
STREAM = 41
LANES = sf.Array[sf.half, 8].iota()


@sf.program
def shift(x, lanes):
    x.store(0, x.load(0, 8) + lanes)


@sf.program
def checked(x):
    assert x[0] < 100


def shifted(x):
    shift[1](y := sf.copy(x), LANES)
    return y


def zero_d(value):
    return np.array(value)


# Each array goes to the GPU. Lists, numbers and what a function closes over stay on the host.
SWEEP = {name: call for name, call in CALLS.items() if not name.startswith("accuracy")} | {
    "dot with an accumulator": Call(sf.dot, (ROW, X[0], zero_d(np.float32(3))), {}),
    "dot with a half accumulator": Call(sf.dot, (ROW, X[0], zero_d(sf.half(3))), {"lanes": 2}),
    "dot with a matrix": Call(sf.dot, (X, ROW, zero_d(np.float32(3))), {}),
    "dot with nothing": Call(sf.dot, (ROW[:0], ROW[:0], zero_d(np.float32(3))), {}),
    "cumsum with no axis": Call(lambda x: sf.cumsum(x[:, ::2].T), (X,), {}),
    "take with host indices": Call(lambda x: sf.take(x, INDICES, 1), (X,), {}),
    "take with many indices": Call(lambda x: sf.take(x, np.arange(-250, 250) % 24), (X,), {}),
    "take with an int": Call(sf.take, (X, 2, 1), {}),
    "gather with host indices": Call(sf.gather, (X, [2, -3]), {}),
    "repeat with host counts": Call(sf.repeat, (X, [1, 0, 2], 0), {}),
    "repeat with an int": Call(sf.repeat, (X, 2, 0), {}),
    "switch with bools": Call(sf.switch, (MASK, [X, Y]), {}),
    "full with a list": Call(sf.full, ((2, 3), [1, 2, 3]), {"like": X}),
    "full with a number": Call(sf.full, ((2, 3), 1.5), {"like": X}),
    "arange with a bound": Call(sf.arange, (zero_d(4),), {"like": X}),
    "max with an initial that fits": Call(sf.max, (X, 1), {"initial": zero_d(sf.half(2))}),
    "program with a fragment": Call(shifted, (ROW,), {}),
    "linear with packed weights": Call(lambda x, w: sf.linear(x, sf.pack(w)), (X, Y), {}),
}
SWEEP |= {
    f"{name} with a wide initial": Call(getattr(sf, name), (X, 1), {"initial": zero_d(2.0)})
    for name in ("min", "max")
}
QUICK = {"zeros", "cumsum", "exp", "take", "switch with bools", "take with host indices"}
QUICK |= {"dot with an accumulator", "program with a fragment"}

# The rows of the page's table, and the calls of the sweep that are such a case.
WAITING = {
    "take": "take",
    "gather": "gather",
    "repeat": "repeat",
    "switch": "switch",
    "arange with a bound": "arange",
    "min with a wide initial": "min",
    "max with a wide initial": "max",
}


def test_the_page_lists_the_ops_that_wait():
    section = PAGE.read_text().partition("## Waits")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    assert {*re.findall(r"`sf\.(\w+)`", " ".join(cells))} == {*WAITING.values()}
    assert WAITING.keys() <= SWEEP.keys()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.wide] * (name not in QUICK)) for name in SWEEP]
)
def test_no_other_warm_call_waits_and_all_give_the_first_calls_bits(name, gpu):
    call = SWEEP[name].swapped(to_device)
    first = call().numpy()
    gc.collect()  # the frames of a trace hold the arrays of its call
    if "with" in name.split() and name not in CALLS:
        assert_same_bits(first, np.asarray(SWEEP[name]()))
    for _ in range(WARM):
        gpu.clear_calls()
        before, result = replays(), call()
        assert bool(gpu.calls(*STALLS)) == (name in WAITING)
        assert_same_bits(result.numpy(), first)
        del result
    if name in CALLS and name not in (*WAITING, *VIEWS):
        assert replays() == before + 1
        assert len(gpu.calls("cuCtxGetCurrent")) == 1  # so no launch was made from Python


def test_a_large_upload_and_a_program_that_asserts_wait(gpu):
    x = to_device(ROW)
    for call in (lambda: sf.take(x, np.zeros(513, int)), lambda: checked[1](x)):
        call(), gpu.clear_calls(), call()
        assert gpu.calls("cuStreamSynchronize")


def step(x, w):
    """It has temporaries, a table, an upload and a fill."""
    hidden = sf.exp(sf.take(x, [2, 0], 0))
    return sf.add(sf.sum(sf.multiply(hidden, w), 1), sf.zeros(2, like=x))


@pytest.mark.parametrize("warm", [1, pytest.param(WARM, marks=pytest.mark.wide)])
def test_a_graph_keeps_giving_the_right_answer(library, gpu, warm):
    x, w = library.put(X), library.put(ROW)
    library.streams[0] = STREAM
    for _ in range(warm):
        step(x, w)
    with gpu.capture(STREAM) as run:
        gpu.clear_calls()
        y = step(x, w)
        assert {call.stream for call in gpu.launches()} == {STREAM}
    # These would be given any memory that the graph's temporaries had let go.
    sizes = set(library.allocations) - {0}
    others = [library.put(np.full(size, 7, np.uint8)) for size in sizes for _ in range(8)]
    for seed in (1, 2):
        x.memory.write(host := normal(seed, X.shape))
        run()
        assert_same_bits(y.host(), step(host, ROW))
    assert all((other.host() == 7).all() for other in others)


def test_what_a_graph_cannot_hold_is_refused_before_it_spoils_the_capture(library, gpu):
    x, row, places, own = (*map(library.put, (X, ROW, INDICES)), to_device(X))
    refused = {
        "waits for the GPU": [
            lambda: sf.take(x, places, 0),
            lambda: sf.take(x, np.zeros(513, int)),
            lambda: checked[1](row),
            own.numpy,
            sf.cuda.synchronize,
        ],
        "another stream": [
            lambda: sf.add(own, 1),
            lambda: sf.add(own, 1, out=own),
            lambda: sf.add(x, own),
            lambda: to_device(X),
            lambda: to_device(x),
            lambda: own.__dlpack__(stream=STREAM),
            own.copy,
        ],
    }
    library.streams[0] = STREAM
    for _ in range(WARM):
        [call() for calls in refused.values() for call in calls]
    refused["loading of code"] = [lambda: sf.negative(x)]
    with gpu.capture(STREAM):
        gpu.clear_calls()
        for message, calls in refused.items():
            for call in calls:
                with pytest.raises(sf.cuda.CudaError, match=f"being captured.*{message}"):
                    call()
        assert not gpu.calls(*STALLS, "cuLaunchKernel", "cuEventRecord", "cuMemcpyDtoDAsync")


def test_an_interface_on_a_captured_stream_gets_no_memory_of_the_pool(gpu):
    own, out = to_device(X), to_device(Y)
    x, y = Producer(own, stream=STREAM), Producer(out, stream=STREAM)
    sf.add(x, 1)
    with gpu.capture(STREAM) as run:
        with pytest.raises(sf.cuda.CudaError, match="another stream"):
            sf.add(x, 1)
        sf.add(x, 1, out=y)
    assert_same_bits(out.numpy(), Y)
    run()
    assert_same_bits(out.numpy(), X + 1)


def test_memory_that_is_freed_during_a_capture_is_left_alone(library, gpu):
    before = gpu.control.used[0]
    gpu.control.memory = before + (1 << 20)
    arrays = [to_device(np.zeros(1 << 18, np.uint8)), Producer(to_device(ROW))]
    library.streams[0] = STREAM
    with gpu.capture(STREAM):
        gpu.clear_calls()
        del arrays
        assert not gpu.calls(*STALLS)
    to_device(np.zeros(7 << 17, np.uint8))  # for which they make way
