"""`save`, `load` and `format`."""

import io
import os
import pickle
import stat
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from support import any_bits, assert_same_bits, normal, run_python
from support.layouts import relaid

import simdfrag as sf

SUFFIXES = [".npy", ".npz", ".safetensors"]
NUMPY_TYPES = [*"?bBhHiIlLqQefd"]
OTHER_TYPES = [sf.bfloat16, sf.float8_e4m3fn, sf.float8_e5m2]
every_format = pytest.mark.parametrize("suffix", SUFFIXES)


@every_format
def test_every_type_and_layout_comes_back(tmp_path, suffix):
    rng, path = np.random.default_rng(0), tmp_path / f"x{suffix}"
    for dtype in NUMPY_TYPES + OTHER_TYPES * (suffix == ".safetensors"):
        x = any_bits(rng, (3, 4, 5), dtype)
        for given in (x.T, relaid(rng, x), x[0, 0, 0], x[:, :0], np.broadcast_to(x[0], x.shape)):
            sf.save(path, given)
            back = sf.load(path)
            assert (back.dtype, back.shape) == (given.dtype, given.shape)
            assert back.tobytes() == given.tobytes()
            assert back.flags.writeable


@every_format
def test_big_endian_fragments_and_device_arrays(tmp_path, suffix, emulated_gpu):
    x, path = normal(0, (2, 3)), str(tmp_path / f"x{suffix}")
    for given in (x.astype(">f2"), sf.Tile[sf.half, 2, 3](x), sf.cuda.to_device(x.T.copy()).T):
        sf.save(path, given)
        assert_same_bits(sf.load(path), x)


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
@pytest.mark.parametrize(
    "names", [[], ["arr_0"], ["file", "allow_pickle", "a", "a.npy", "é/b", ""]]
)
def test_a_dict_comes_back(tmp_path, suffix, names):
    arrays = {name: normal(i, 3) for i, name in enumerate(names)}
    sf.save(tmp_path / f"x{suffix}", arrays)
    np.testing.assert_equal(sf.load(tmp_path / f"x{suffix}"), arrays)


def test_files_are_those_of_the_other_libraries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = normal(0, (3, 4)).T
    sf.save("a.npy", x)
    sf.save("a.npz", {"x": x})
    sf.save("a.safetensors", {"x": x})
    np.save("b.npy", x.astype(">f2"))
    np.savez_compressed("b.npz", x)
    safetensors.numpy.save_file({"x": x.copy()}, "b.safetensors")
    with np.load("a.npz") as archive:
        theirs = [np.load("a.npy"), archive["x"], safetensors.numpy.load_file("a.safetensors")["x"]]
    for back in *theirs, sf.load("b.npy"), sf.load("b.npz")["arr_0"], sf.load("b.safetensors")["x"]:
        assert_same_bits(back, x)


@pytest.mark.parametrize(
    ("name", "x", "error", "words"),
    [
        *[
            (f"x{suffix}", np.ones(2, dtype), TypeError, "save as .safetensors")
            for suffix in SUFFIXES[:2]
            for dtype in OTHER_TYPES
        ],
        ("x.npy", {"a": 1}, TypeError, "save a dict as .npz"),
        ("x.npy", np.array([None]), TypeError, "object"),
        ("x.npz", {1: 1}, TypeError, "must be a str"),
        ("x.npz", {"a\0b": 1}, ValueError, "cannot hold an array named"),
        ("x.safetensors", {"__metadata__": 1}, ValueError, "cannot hold an array named"),
        ("x.pt", 1, ValueError, "must end in one of"),
        ("missing/x.npy", 1, FileNotFoundError, "missing/x.npy"),
    ],
)
def test_refused_saves_write_nothing(tmp_path, name, x, error, words):
    with pytest.raises(error, match=words):
        sf.save(tmp_path / name, x)
    assert not os.listdir(tmp_path)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    paths = [tmp_path / f"x{suffix}" for suffix in SUFFIXES]
    for path in paths:
        sf.save(path, 7)
    script = """
        import errno, resource, sys, numpy as np, safetensors.numpy, simdfrag as sf
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        for path in sys.argv[1:]:
            for length in (100, 100_000):
                try:
                    sf.save(path, np.ones(length))
                except OSError as error:
                    print(errno.errorcode[error.errno])
    """
    assert run_python(script, *paths).stdout.split() == ["EFBIG"] * 6
    assert [sf.load(path) for path in paths] == [7] * 3
    assert sorted(tmp_path.iterdir()) == paths


def test_permissions_and_links_are_kept(tmp_path):
    path, link, plain = tmp_path / "x.npy", tmp_path / "link.npy", tmp_path / "plain"
    sf.save(path, 1)
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    link.symlink_to(path)
    for mode in (0o600, 0o666):
        path.chmod(mode)
        sf.save(link, mode)
        assert link.is_symlink()
        assert stat.S_IMODE(path.stat().st_mode) == sf.load(path) == mode


def test_a_folder_is_not_replaced(tmp_path):
    (tmp_path / "x.npy").mkdir()
    with pytest.raises(IsADirectoryError):
        sf.save(tmp_path / "x.npy", 1)


@every_format
def test_every_truncation_raises_what_numpy_does(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    sf.save(path, normal(0, 9) if suffix == ".npy" else {"x": normal(0, 9)})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        expected = ValueError
        if suffix != ".safetensors":
            with pytest.raises((ValueError, EOFError, zipfile.BadZipFile)) as numpy_error:
                np.load(io.BytesIO(whole[:length]))
            expected = numpy_error.type
        with pytest.raises(expected, match=path.name):
            sf.load(path)


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("objects.npy", np.array([None]))
    np.savez("objects.npz", np.array([None]))
    for suffix in SUFFIXES:
        (tmp_path / f"pickle{suffix}").write_bytes(pickle.dumps(np.ones(3)))
    for name in os.listdir():
        with pytest.raises(ValueError, match="Object arrays" if "objects" in name else "is not a"):
            sf.load(name)


def test_bfloat16_that_numpy_saved_is_not_taken_for_data(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(2, sf.bfloat16))
    with pytest.raises(TypeError, match=r"x\.npy.*V2"):
        sf.load(tmp_path / "x.npy")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match="`io` extra"):
        sf.save(tmp_path / "x.safetensors", 1)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("x", "spec", "text"),
    [
        (sf.half(-2), "#x", "0xc000"),
        (sf.float8_e4m3fn(1), "b", "00111000"),
        (np.array([1, -np.inf], sf.bfloat16), "X", "[3F80 FF80]"),
        (np.array([0x7F81, 0x3FC0], np.uint16).view(sf.bfloat16), ".2f", "[nan 1.50]"),
        (np.array([[1, 2], [3, 4]], ">f2").T, "4.1f", "[[ 1.0  3.0]\n [ 2.0  4.0]]"),
        (sf.Array[sf.int8, 2]([-1, 5]), "x", "[ff 05]"),
        (np.uint64(2**64 - 1), "d", "18446744073709551615"),
        (np.array([True, False]), "", "[True False]"),
        (np.ones((0, 2)), "x", "[]"),
        (0.1, "", "0.1"),
    ],
)
def test_format(x, spec, text):
    assert sf.format(x, spec) == text


@pytest.mark.parametrize("dtype", [sf.half, sf.float32, *OTHER_TYPES])
def test_formatted_values_read_back(dtype):
    x = any_bits(np.random.default_rng(0), 2000, dtype)
    assert_same_bits(np.array(sf.format(x)[1:-1].split(), float).astype(dtype), x)


def test_format_refuses_a_bad_spec():
    with pytest.raises(ValueError, match="cannot format float16 with 'd'"):
        sf.format(np.ones(0, sf.half), "d")
    with pytest.raises(TypeError, match="spec must be a str"):
        sf.format(1, 3)
