import numpy as np
import pytest
from support import bits, later, on_every_target, random_programs

import simdfrag as sf
from simdfrag.backends.cpu import loader


def cases(quick, wide, slow):
    """Pairs of compiler and seed. `make test` needs no second compiler."""
    for cc in ("gcc", "clang"):
        for seed in range(slow):
            if seed >= wide:
                yield pytest.param(cc, seed, marks=pytest.mark.slow)
            else:
                yield (cc, seed) if cc == "gcc" and seed < quick else later(cc, seed)


@pytest.fixture
def cc(request, monkeypatch):
    """Compiles everything with the named compiler."""
    monkeypatch.setenv("CC", request.param)
    monkeypatch.setattr(loader, "_loaded", {})


@pytest.mark.parametrize(("cc", "seed"), [*cases(2, 10, 300)], indirect=["cc"])
def test_all_targets_agree(cc, seed):
    on_every_target(random_programs.launcher(seed))


@pytest.mark.parametrize(("cc", "seed"), [*cases(2, 6, 200)], indirect=["cc"])
def test_all_targets_agree_on_a_kernel(cc, seed):
    with sf.target("reference"):
        kernel, arguments = random_programs.make_kernel(seed)
    on_every_target(lambda: kernel(*arguments))


def test_the_programs_give_varied_results():
    with sf.target("reference"):
        distinct = [len(np.unique(bits(random_programs.launcher(seed)()[0]))) for seed in range(16)]
    assert sum(count > 5 for count in distinct) >= 8


@pytest.mark.parametrize("cc", ["gcc", later("clang")], indirect=True)
def test_one_widened_lane_is_stored_as_any_type(cc):
    """Each of these crashes GCC 12, unless the widening hides its load."""

    @sf.kernel
    def widen(t, n):
        wide = t.T.astype(sf.float64)
        return wide, wide.bitcast(sf.uint64), n.T.astype(sf.int64).bitcast(sf.float64)

    t, n = sf.Tile[sf.float32, 33, 18].full(1), sf.Tile[sf.int32, 33, 18].full(1)
    results = on_every_target(lambda: widen(t, n))
    assert [np.unique(x).tolist() for x in results] == [[1], [0x3FF << 52], [2.0**-1074]]
