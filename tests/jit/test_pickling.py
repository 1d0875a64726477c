"""Kernels, programs and the public names in other processes: pickle, multiprocessing and Dask."""

import ast
import copy
import functools
import os
import pickle
import re
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from support import ROOT, assert_same_bits, normal, run_python

import simdfrag as sf
from simdfrag.ir.dtypes import BY_NUMPY
from simdfrag.jit.converting import sources

X, Y = normal(0, (6, 8)) * sf.half(300), normal(1, (6, 8)) * sf.half(300)

every_pickler = pytest.mark.parametrize(
    "dumps",
    [pickle.dumps, functools.partial(pickle.dumps, protocol=2), cloudpickle.dumps],
    ids=["pickle", "protocol 2", "cloudpickle"],
)


@sf.kernel
def magnitude(x, y):
    return sf.sqrt(x * x + y * y)


@sf.program(bounds_check=False)
def negate_rows(x, out):
    out.store((sf.program_id(0), 0), -x.load((sf.program_id(0), 0), 8))


class Holder:
    @staticmethod
    @sf.kernel
    def twice(x):
        return x + x


def undecorated(x, *, factor=2):
    return x * factor


def scaler(factor):
    return sf.kernel(lambda x: x * factor)


def launched(launch):
    out = np.zeros_like(X)
    launch(X, out)
    return out


@pytest.fixture(scope="module")
def tuned():
    return sf.accuracy.tune(magnitude, X, Y)


@every_pickler
def test_public_names_come_back_themselves(dumps):
    for module in (sf, sf.accuracy, sf.cuda):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                assert pickle.loads(dumps(value)) is value, name


@every_pickler
def test_fragment_classes_and_fragments(dumps):
    for dtype in BY_NUMPY:
        for kind in (sf.Array[dtype, 2], sf.Tile[dtype, 2, 3]):
            assert pickle.loads(dumps(kind)) is kind
            assert repr(pickle.loads(dumps(kind.full(True)))) == repr(kind.full(True))


def test_only_a_real_class_is_found_by_name():
    for name in ("Array[half]", "Array[half, 2, 3]", "Tile[half, 2]", "Array[complex64, 2]"):
        assert not hasattr(sf, name)


@every_pickler
def test_a_decorated_function_comes_back_itself(dumps):
    before = dumps(magnitude)
    for _ in range(3):
        magnitude(X, Y)
    assert dumps(magnitude) == before
    for traced in (magnitude, negate_rows, Holder.twice):
        assert pickle.loads(dumps(traced)) is copy.deepcopy(traced) is traced
    assert magnitude.__qualname__ == sf.kernel(magnitude.__wrapped__).__qualname__ == "magnitude"
    assert_same_bits(launched(pickle.loads(dumps(negate_rows[6]))), -X)


@every_pickler
def test_a_kernel_without_a_name_is_made_again(dumps):
    for function, factor in [(undecorated, 2), (functools.partial(undecorated, factor=3), 3)]:
        kernel = sf.kernel(function)
        for _ in range(2):  # before it has run, and after
            assert_same_bits(pickle.loads(dumps(kernel))(X), X * factor)
            kernel(X)


@every_pickler
def test_a_second_program_of_one_function_keeps_its_own_option(dumps):
    checked = sf.program(negate_rows.__wrapped__)
    traces = [pickle.loads(dumps(program)).ir(X, Y) for program in (checked, negate_rows)]
    assert traces == [checked.ir(X, Y), negate_rows.ir(X, Y)]
    assert traces[0] != traces[1]


@every_pickler
def test_a_tuned_kernel_keeps_its_edits(dumps, tuned):
    other = pickle.loads(dumps(tuned))
    assert (other.original, other.explain()) == (magnitude, tuned.explain())
    assert_same_bits(other(X, Y), tuned(X, Y))
    assert np.isinf(magnitude(X, Y)).sum() > np.isinf(other(X, Y)).sum()


def test_closures_need_cloudpickle():
    lanes, inner = sf.Array[sf.half, 8], scaler(2)

    @sf.program
    def shift(x, out):
        out.store((0, 0), inner(x.load((0, 0), 8)) + lanes.iota())

    @sf.kernel
    def doubled(x, *, times=2):
        return doubled(x + x, times=times - 1) if times else x

    for _ in range(2):  # before they have run, and after
        kernel, program, recursive = pickle.loads(cloudpickle.dumps((inner, shift, doubled)))
        assert_same_bits(kernel(X), X * 2)
        assert_same_bits(launched(program[1])[0], X[0] * 2 + np.arange(8, dtype=sf.half))
        assert_same_bits(recursive(X), X * 4)
        inner(X), launched(shift[1]), doubled(X)
    tuned = sf.accuracy.tune(sf.kernel(lambda x, y: sf.sqrt(x * x + y * y)), X, Y)
    assert_same_bits(pickle.loads(cloudpickle.dumps(tuned))(X, Y), tuned(X, Y))
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(inner)


def test_errors_keep_their_class_and_message():
    with pytest.raises(sf.TraceError) as caught:
        sf.kernel(lambda x: x if x else -x)(X)
    for error in (caught.value, sf.CompileError("no compiler")):
        other = pickle.loads(pickle.dumps(error))
        assert (type(other), str(other)) == (type(error), str(error))


@pytest.mark.wide
def test_tokens_stay_and_tell_kernels_apart(tuned):
    from dask.base import tokenize

    def everything():
        return [
            *(magnitude, tuned, Holder.twice, sf.kernel(undecorated), sf.exp, sf.log, sf.sum),
            *(negate_rows, negate_rows[1], negate_rows[2], sf.program(negate_rows.__wrapped__)),
            *(scaler(2), scaler(3), scaler(2.0), sf.kernel(lambda x: -x), sf.kernel(lambda x: +x)),
            *(sf.Array[sf.half, 2], sf.Array[sf.half, 3]),
            *(sf.Array[sf.half, 2].full(0), sf.Array[sf.half, 2].full(1)),
        ]

    def tokens(values):
        return [tokenize(value, ensure_deterministic=True) for value in values]

    values = everything()
    before = tokens(values)
    assert len(set(before)) == len(before)
    values[0](X, Y), values[1](X, Y), values[11](X), launched(values[8])
    assert tokens(values) == tokens(everything()) == before


@pytest.mark.wide
@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16])
def test_map_blocks_infers_types_and_gives_the_same_bits(dtype):
    import dask.array as da

    x, y = X.astype(dtype), Y.astype(dtype)
    a, b = (da.from_array(v, chunks=(4, 8)) for v in (x, y))
    for function, args, options in [
        (magnitude, (b,), {}),
        (sf.kernel(lambda v: sf.astype(v, sf.float32)), (), {}),
        (sf.kernel(undecorated), (), {"factor": 3}),
        (sf.less, (0.5,), {}),
        (sf.softmax, (), {}),
        (sf.layer_norm, (), {}),
    ]:
        expected = function(x, *(y if arg is b else arg for arg in args), **options)
        mapped = a.map_blocks(function, *args, **options)
        assert (mapped.dtype, type(mapped._meta)) == (expected.dtype, np.ndarray)
        assert mapped.name.startswith(function.__name__.strip("<>"))
        assert_same_bits(mapped.compute(scheduler="threads"), expected)
    two, three = (a.map_blocks(scaler(factor)) for factor in (2, 3))
    both = da.stack([two, three]).compute(scheduler="threads")
    assert_same_bits(both, np.stack([scaler(2)(x), scaler(3)(x)]))


SCRIPT = """
import multiprocessing, sys
import numpy as np
import simdfrag as sf

PAIR = sf.Array[sf.half, 2]
X, Y = np.random.default_rng(0).uniform(-300, 300, (2, 4, 1 << 16)).astype(sf.half)

@sf.kernel
def magnitude(x, y):
    return sf.sqrt(x * x + y * y)

@sf.kernel
def never_run(x, y):
    return x - y

@sf.program
def swap_pairs(x, out):
    i = 2 * sf.program_id(0)
    out.store(i, x.load(i, 2)[::-1] * PAIR([1, 2]))

def launch(program, x):
    out = np.empty_like(x)
    program[len(x) // 2](x, out)
    return out

def give_back(value):
    return value

def same(rows, expected):
    assert np.stack(rows).tobytes() == expected.tobytes()

if __name__ == "__main__":
    plain, untuned = magnitude(X, Y), magnitude
    magnitude = sf.accuracy.tune(magnitude, X[0, :999], Y[0, :999])  # which a child does not do
    assert magnitude(X, Y).tobytes() != plain.tobytes()
    swapped = (X.reshape(-1, 2)[:, ::-1] * np.array([1, 2], sf.half)).reshape(X.shape)
    if sys.argv[1] == "distributed":
        from distributed import Client, LocalCluster
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
        pool = Client(cluster)
        def run(function, *columns):
            return pool.gather(pool.map(function, *map(list, columns)))
        factor = 3
        same(run(sf.kernel(lambda x: x * factor), X), X * factor)
    else:
        pool = multiprocessing.get_context(sys.argv[1]).Pool(2)
        def run(function, *columns):
            return pool.starmap(function, zip(*columns))
        assert run(give_back, [never_run, swap_pairs]) == [never_run, swap_pairs]
    with pool:
        same(run(untuned, X, Y), plain)
        same(run(magnitude, X, Y), magnitude(X, Y))
        same(run(never_run, X, Y), X - Y)
        same(run(launch, [swap_pairs] * len(X), X), swapped)
        same(run(sf.add, X, Y), X + Y)
        kind, pair = run(give_back, [PAIR, PAIR([1, 2])])
        assert kind is type(pair) is PAIR and pair.tolist() == [1, 2]
    if sys.argv[1] == "distributed":
        cluster.close()
    print("done")
"""


def run_script(path, *args):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, str(path), *args]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.integration
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", "distributed"])
def test_a_script_sends_its_kernels_to_workers(method, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert run_script(tmp_path / "script.py", method) == "done\n"


@pytest.mark.integration
def test_a_script_has_the_same_tokens_in_each_run_and_cloudpickle_carries_its_code(tmp_path):
    code = """
        import sys, cloudpickle
        from dask.base import tokenize
        import simdfrag as sf

        FACTOR = int(sys.argv[1])

        @sf.kernel
        def scale(x):
            return x * sf.Array[sf.half, 2].full(FACTOR)[0]

        print(tokenize(scale, ensure_deterministic=True))
        open(sys.argv[2], "wb").write(cloudpickle.dumps(scale))
    """
    file = tmp_path / "kernel"
    runs = [run_python(code, n, file, PYTHONHASHSEED=seed) for n, seed in ["21", "22", "31"]]
    assert [run.stderr for run in runs] == [""] * 3
    assert runs[0].stdout == runs[1].stdout != runs[2].stdout
    assert_same_bits(pickle.loads(file.read_bytes())(X), X * 3)


@pytest.mark.integration
def test_the_example_maps_more_than_a_worker_can_hold():
    printed = run_script(ROOT / "examples" / "dask_blocks.py")
    array, limit, peak = map(int, re.findall(r"(\d+) MiB", printed))
    assert array > 2 * limit > 2 * peak
    assert "the same bits as one process" in printed


def test_a_parse_that_another_thread_disturbs_is_made_again(monkeypatch):
    failures, parse = [SystemError("AST constructor recursion depth mismatch")], ast.parse

    def disturbed(text):
        if failures:
            raise failures.pop()
        return parse(text)

    monkeypatch.setattr(ast, "parse", disturbed)
    assert len(sources.parse("x = 1").body) == 1
