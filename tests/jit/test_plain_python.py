"""A program means what its function means in Python, or it is refused."""

import contextlib
import copy
import functools
import inspect
import itertools
import linecache
import re
import runpy
import signal
import types
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from support import Library, assert_same_bits, later, on_every_target, run_python
from support.interrupts import ctrl_c

import simdfrag as sf
from simdfrag import Array, float32, half

cloudpickle = Library("cloudpickle")
RIGHT, REFUSED = {}, {}


def gives(*expected, source_free=False):
    """x is [1, 2, 4], and `out` starts as zeros."""
    return lambda f: RIGHT.setdefault(f.__name__, (f, [*expected], source_free))[0]


def refused(words):
    return lambda f: REFUSED.setdefault(f.__name__, (f, words))[0]


def run(function, *args, grid=1):
    x, out = np.array([1, 2, 4], half), np.zeros(3, half)
    sf.program(function)[grid](x, out, *args)
    return out


def without_source(function):
    names = dict(globals())
    exec("def " + inspect.getsource(function).split("def ", 1)[1], names)
    return names[function.__name__]


@gives(1, 3, 7, source_free=True)
def running_total(x, out):
    total = half(0)
    for i in sf.range(3):
        total = total + x[i]
        out[i] = total


@gives(1, 2, 4, source_free=True)
def python_counter(x, out):
    at = 0
    for i in sf.range(3):
        out[i] = x[at]
        at += 1  # noqa: SIM113


@gives(1, 2, 0, source_free=True)
def assigned_under_when(x, out):
    sign, other = 1, 1
    with sf.when(x[0] < 0):
        sign = -1
    with sf.when(x[0] > 0):
        other = 2
    out[0], out[1] = x[0] * sign, x[0] * other


@gives(1, 1, 0)
def return_under_when(x, out):
    with sf.when(sf.program_id() >= 3):
        return
    out[0] = out[1] = 1
    with sf.when(x[0] > 0):
        return
    out[2] = 1


@gives(1, 0, 4)
def continue_under_when(x, out):
    for i in sf.range(3):
        with sf.when(x[i] == 2):
            continue
        out[i] = x[i]


@gives(2, 3, 0, source_free=True)
def swap(x, out):
    a, b = 0, 1
    for _ in sf.range(x.shape[0]):
        a, b = b, a + b
    out[0], out[1] = a, b


@gives(7, 14, 0, source_free=True)
def a_number_becomes_a_fragment(x, out):
    total = 0
    for i in sf.range(3):
        total += Array[half, 2]([1, 2]) * x[i]
    out.store(0, total)


@gives(1, 4, 0)
def unrolled_with_break(x, out):
    lanes = x.load(0, 3)
    for k in range(3):
        if lanes[k] > 1:  # which needs k to be Python's
            break
    else:
        out[2] = 1
    out[0], out[1] = k, x[k + 1]


@gives(4, 2, 1)
def reversed_and_enumerated(x, out):
    for k, i in enumerate(reversed(range(x.shape[0])), start=1):
        out[k - 1] = x[i]


@gives(0, 2, 3.5)
def no_division_by_the_first_value(x, out):
    count = 0
    for i in range(x.shape[0]):
        if x[i] > 1:
            out[i] = (x[0] * 0 + 1 / count) * (2 if i == 1 else 7)
        count += 1  # noqa: SIM113


class Best(NamedTuple):
    value: sf.Value
    place: int


@gives(4, 2, 0, source_free=True)
def tuples_are_carried(x, out):
    best = Best(-np.inf, -1)
    for i in sf.range(3):
        with sf.when(x[i] > best.value):
            best = Best(x[i], i)
    out[0], out[1] = best


def sign_of(value):
    if value < 0:
        return -1
    return 1 if value else 0


class Scaler:
    def __init__(self, gain):
        self.__gain = gain if gain > 1 else 10

    def __call__(self, value):
        return value * self.__gain if value else -1


class Shifted(Scaler):
    def __call__(self, value):
        return super().__call__(value) + 1 if value >= 0 else 0


@gives(-1, 21, 1)
def helpers_of_every_kind(x, out):
    out[0] = functools.partial(sign_of, x[0] - 2)()
    out[1] = Shifted(x[0])(x[1])
    out[2] = (lambda a: 1 if a > 3 or x[9] > 0 else 5, lambda a: 7)[0](x[2])


@gives(6, 0, 0)
def a_closure_updates_a_variable(x, out):
    total = half(0)

    def add(value):
        nonlocal total
        if value < 2:
            return
        total += value

    for i in range(x.shape[0]):
        add(x[i])
    out[0] = total


def large(x):
    for i in range(x.shape[0]):
        if x[i] > 1:
            yield i, x[i]


@gives(2, 0, 0)
def a_generator_is_left(x, out):
    total = half(0)
    for _, value in large(x):
        if value > 3:
            break
        total += value
    out[0] = total


@contextlib.contextmanager
def unless(condition):
    with sf.when(~condition):
        yield


@gives(1, 0, 5)
def a_context_manager_over_when(x, out):
    extra = 0
    for i in sf.range(3):
        with unless(x[i] != 2):
            extra = 1
            continue
        out[i] = x[i] + extra


@gives(1, 2, 4, source_free=True)
def temporaries_may_change_their_type(x, out):
    scratchpad, lanes, step = types.SimpleNamespace(), 2, x.load(0, 3)
    for i in sf.range(3):
        step, scratchpad.value = x[i].astype(float32), x[i]
        if x.ndim == 2:
            lanes = 5
        out[i] = sf.minimum(step.astype(half), scratchpad.value) + x.load(7, lanes).sum()


@gives(2, 4, 8, source_free=True)
def an_object_may_be_copied(x, out):
    class Scale:  # new each time, since only a first copy leaves a note on the class
        by = 2

    scale = Scale()
    for i in sf.range(3):
        out[i] = x[i] * copy.copy(scale).by


@gives(2, 2, 0)
def a_bare_except_catches_no_jump(x, out):
    for i in range(x.shape[0]):
        try:
            if i == 2:
                break
        except:  # noqa: E722
            out[2] = 9
        out[i] = 2


@gives(1, 3, 0)
def built_in_functions(x, out):
    n = x.shape[0]
    out[0] = bool(x[0]) and isinstance(n, int)
    out[1] = max(min(n, 8), int(x[1].astype(sf.int8)), 0) + float(x[0]) - 1


@pytest.mark.parametrize("name", RIGHT)
def test_it_means_what_python_does(name):
    function, expected, source_free = RIGHT[name]
    for way in (sf.target("reference"), sf.debug()):
        with way:
            assert run(function).tolist() == expected
    with sf.target("reference"):
        if source_free:
            assert run(without_source(function)).tolist() == expected
        elif name != "helpers_of_every_kind":
            with pytest.raises(sf.TraceError):
                run(without_source(function))


@pytest.mark.wide
@pytest.mark.parametrize("name", RIGHT)
def test_it_does_so_compiled(name):
    function, expected, _ = RIGHT[name]
    assert on_every_target(lambda: run(function)).tolist() == expected


@refused(r"`total`.* half or float32")
def a_change_of_type(x, out):
    total = half(0)
    for i in sf.range(3):
        total = total + x[i].astype(float32)  # here


@refused(r"`v`.* half\[3\] or half\[2\]")
def a_change_of_shape(x, out):
    v = x.load(0, 2)
    with sf.when(x[0] > 0):
        v = x.load(0, 3)
    out.store(0, v)  # here


@refused(r"`before`.* None or half")
def none_at_first(x, out):
    before = None
    for i in sf.range(3):
        out[i] = 0 if before is None else 1  # here
        before = x[i]


@refused(r"`source`.*Memory")
def swapped_arrays(x, out):
    source, target = x, out
    for i in sf.range(3):
        target[i] = source[i]  # here
        source, target = target, source


@refused(r"`last` may have no value")
def maybe_unassigned(x, out):
    for i in sf.range(x.shape[0]):
        last = x[i]
    out[0] = last  # here


@refused(r"`sums\[0\]` changes")
def a_list_element(x, out):
    sums = [0]
    for i in sf.range(3):
        sums[0] += x[i]  # here


@refused(r"`state.at` changes")
def an_attribute(x, out):
    state = types.SimpleNamespace(at=0)
    with sf.when(x[0] < 0):
        state.at = 1
    out[0] = x[state.at]  # here


@refused(r"`found\[0\]` changes")
def a_list_that_grows(x, out):
    found = []
    for _ in sf.range(3):  # here
        found.append(1)
    out[0] = len(found)


@refused(r"`flags` changes")
def a_numpy_array(x, out):
    flags = np.zeros(1, half)
    with sf.when(x[0] < 0):  # here
        flags[0] = 1
    out[0] = flags[0]


@refused(r"`numbers` changes")
def an_iterator(x, out):
    numbers = itertools.count()
    for i in sf.range(3):  # here
        out[i] = next(numbers)


COUNT = 0


@refused(r"`COUNT` changes")
def a_global(x, out):
    global COUNT
    for i in sf.range(3):  # here
        out[i] = COUNT = COUNT + 1


@refused("zip")
def zipped(x, out):
    for i, value in zip(sf.range(3), (5, 6, 7), strict=False):  # here
        out[i] = value


@refused("cannot be collected")
def summed(x, out):
    out[0] = sum(1 for _ in sf.range(3))  # here


@refused("cannot be collected")
def listed(x, out):
    out[0] = len(list(sf.range(3)))  # here


@refused("sf.where")
def lanes_as_a_condition(x, out):
    if x.load(0, 2) > 0:  # here
        out[0] = 1


def marked_line(function):
    lines = inspect.getsource(function).splitlines()
    return next(line.strip() for line in lines if line.endswith("# here"))


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_compiled_is_refused_by_name_and_line(name):
    function, words = REFUSED[name]
    with sf.target("reference"):
        with pytest.raises(sf.TraceError, match=f"(?s){words}.*{re.escape(marked_line(function))}"):
            run(function)
        with pytest.raises(sf.TraceError, match=words):
            run(without_source(function))


def raises(x, out):
    if x[0] < 0:
        raise ValueError("negative")


def swallows(x, out):
    with contextlib.suppress(Exception):
        raises(x, out)


def passes_a_finally(x, out):
    try:
        if x[0] > 0:
            return
    finally:
        out[0] = 1


def grows_after_a_break(x, out):
    kept = []
    for k in range(3):
        if x[k] > 1:
            break
        kept.append(k)
    out[0] = len(kept)


def inverts_a_python_bool(x, out):
    if ~(sf.program_id() > 0):
        out[0] = 1


def catches_a_refusal(x, out):
    try:
        out[0] = [5, 6][x.shape[0] - 2]
    except Exception:
        out[0] = -1


def suppresses_a_refusal(x, out):
    with contextlib.suppress(TypeError):
        out[0] = {1: 5}[x.shape[0]]


def cycles(x, out):
    signs = itertools.cycle([1, -1])
    for i in range(x.shape[0]):
        out[i] = next(signs)


def resumes_an_iterator(x, out):
    rest = iter(range(3))
    for k in rest:
        if x[k] > 1:
            break
    for k in rest:
        out[k] = 1


def counts_a_generator(x, out):
    def counted():
        yield from filter(None, enumerate(large(x)))

    for k, _ in counted():
        out[k] = 1


def slices_a_range(x, out):
    trips = itertools.islice(sf.range(3), 2)
    for i in trips:
        out[i] = 1


def gains_a_key(x, out):
    found = {}
    if x[0] < 0:
        found[0] = x[0]
    out[0] = len(found)


def uses_an_iterator_twice(x, out):
    pairs = enumerate(range(x.shape[0]))
    for _ in range(2):
        for k, _ in pairs:
            out[k] += 1


def gcd(a, b):
    return gcd(b, a % b) if b else a


def test_a_wrapped_range_is_refused_without_source_too():
    with pytest.raises(sf.TraceError, match="cannot count the trips"):
        run(without_source(slices_a_range))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (catches_a_refusal, "not known until"),
        (suppresses_a_refusal, "not known until"),
        (cycles, "`signs` changes"),
        (resumes_an_iterator, "`rest`.* is advanced"),
        (counts_a_generator, "cannot be collected, counted"),
        (slices_a_range, "cannot count the trips"),
        (gains_a_key, r"`found\[0\]` changes"),
        (uses_an_iterator_twice, "has been used"),
        (lambda x, out: out.store(0, 1 if range(x.shape[0]) else 2), "range has no truth"),
        (lambda x, out: out.store(0, x.load(0, 2) if x[0] < 0 else 7), "or a Python number"),
        later(lambda x, out: out.store(0, gcd(x.shape[0], 6)), "cannot call itself"),
        (raises, "ValueError was raised .* negative"),
        (swallows, "ValueError was raised"),
        (passes_a_finally, "finally"),
        (grows_after_a_break, r"`kept\[0\]` changes"),
        (lambda x, out: out.store(0, len([v for _, v in large(x)])), "cannot be collected"),
        (lambda x, out: out.store(0, sum(1 for _ in large(x))), "cannot be collected"),
        (lambda x, out: out.store(0, x[0] if x[1] else x.load(0, 2)), "the result, through"),
        (lambda x, out: [*map(sign_of, [x[0]])], "direct call"),
        (inverts_a_python_bool, "-1 or -2"),
        (lambda x, out: sf.arange(0, 16), r"(?s)Array\[sf.int32, N\].iota.*test_plain_python"),
        (lambda x, out: sf.uniform(16), "seed=seed, counter=i"),
        (lambda x, out: np.sum(x.load(0, 2)), "sf.sum for np.sum"),
    ],
)
def test_other_refusals(function, words):
    with pytest.raises(sf.TraceError, match=words):
        run(function)


def test_a_kernel_has_branches_on_fragments_but_not_over_arrays():
    kernel = sf.kernel(lambda x, flip: -x if flip else x)
    with sf.target("reference"):
        assert [kernel(Array[half, 2]([1, 2]), flip)[1] for flip in (0, 1)] == [2, -2]
        with pytest.raises(sf.TraceError, match=r"sf\.where"):
            kernel(np.ones(2, half), 1)


def test_a_scalar_has_pythons_type_and_identity():
    def asks(x, out, flag):
        out[0], out[1] = type(x.shape[0]) is int, flag is True

    with sf.target("reference"):
        assert [run(asks, flag).tolist() for flag in (True, 1)] == [[1, 1, 0], [1, 0, 0]]


def test_a_guard_keeps_python_from_raising():
    def divide(x, out, d):
        if d == 0:
            return
        out[0] = 6 // d

    with sf.target("reference"), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [run(divide, d)[0] for d in (0, 2)] == [0, 3]


def test_an_assert_is_compiled(target):
    def checked(x, out, limit):
        for i in range(x.shape[0]):
            assert x[i] < limit
            out[i] = 1

    assert run(checked, 5).all()
    with pytest.raises(AssertionError, match=r"test_plain_python.py:\d+: assert x\[i\] < limit"):
        run(checked, 3)


@pytest.mark.parametrize("way", ["idle", "busy"])
def test_ctrl_c_stops_a_while_that_never_ends(way, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have ignored it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def idle(x, out):
        out[0] = 1
        while x[0] > 0:
            pass
        out[1] = 1

    def busy(x, out):
        while True:
            out[0] = 1

    x, out = np.ones(1), np.zeros(2)
    with pytest.raises(KeyboardInterrupt), ctrl_c(out.any):
        sf.program(locals()[way])[1](x, out)
    assert out.tolist() == [1, 0]


def test_lines_stay_the_users():
    def loses(x, out):
        total = 0
        for i in range(x.shape[0]):
            if x[i] > 0:
                total += x[i] * x[i]
        out[0] = sf.sqrt(total)

    program, x, out = sf.program(loses), np.array([1, 300], half), np.zeros(1, half)
    assert "total += x[i] * x[i] */" in program.source(x, out, target="avx2")
    first = sf.accuracy.check(program[1], x, out).findings[0]
    assert linecache.getline(first.file, first.line).strip() == "total += x[i] * x[i]"


MODULE = """
def body(x, out):
    if x[0] > 0:
        out[0] = 1
    out[1] = 2
"""


@pytest.mark.parametrize("edit", [("= 1", "= 7"), ("    out[1]", "        out[1]"), ("def", "(")])
def test_a_file_that_was_edited_is_not_believed(tmp_path, edit):
    (path := tmp_path / "edited.py").write_text(MODULE)
    names = runpy.run_path(str(path))
    path.write_text(MODULE.replace(*edit))
    with pytest.raises(sf.TraceError, match="once its file is edited"):
        run(names["body"])
    path.write_text(MODULE.replace("= 1", "= 50"))  # and loaded again
    with sf.target("reference"):
        assert run(runpy.run_path(str(path))["body"]).tolist() == [50, 2, 0]


@pytest.mark.integration
def test_a_notebooks_program_takes_its_source_along(tmp_path, monkeypatch):
    cell, names = "<cell 3>", {"__name__": "__main__"}
    text = f"secret = 1\n{MODULE}"
    monkeypatch.setitem(linecache.cache, cell, (len(text), None, text.splitlines(True), cell))
    exec(compile(text, cell, "exec"), names)
    assert_same_bits(run(names["body"]), np.array([1, 2, 0], half))
    (tmp_path / "pickle").write_bytes(pickled := cloudpickle.dumps(sf.program(names["body"])))
    assert b"secret" not in pickled
    script = """
        import pickle, sys, numpy as np
        out = np.zeros(2)
        pickle.loads(open(sys.argv[1], "rb").read())[1](np.ones(1), out)
        print(out)
    """
    done = run_python(script, tmp_path / "pickle")
    assert done.stdout == "[1. 2.]\n", done.stderr
