"""`load` on checkpoints as they come: large, sharded, in a cache, of mixed types, or damaged."""

import copy
import json
import os
import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import Library, assert_same_bits, normal, only, run_python

import simdfrag as sf

torch = Library("torch")

ARRAYS = {"a": normal(0, (2, 3)), "b": np.arange(5), "c": normal(1, 4, np.float32)}
INDEX = "m.safetensors.index.json"
PLACES = {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, arrays=ARRAYS):
    """By NumPy or safetensors themselves."""
    if name.endswith(".npz"):
        (np.savez_compressed if "small" in name else np.savez)(name, **arrays)
    elif name.endswith(".json"):
        for shard in set(PLACES.values()):
            own = {key: x for key, x in arrays.items() if PLACES[key] == shard}
            safetensors.numpy.save_file(own, Path(name).with_name(shard))
        Path(name).write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": PLACES}))
    else:
        safetensors.numpy.save_file(arrays, name)
    return name


def write_raw(name, *tensors):
    """A safetensors file of (name, type, shape, bytes), in that order."""
    header, data = {}, b""
    for key, dtype, shape, content in tensors:
        offsets = [len(data), len(data := data + content)]
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    Path(name).write_bytes(struct.pack("<Q", len(text)) + text + data)


def assert_same(loaded, expected):
    assert list(loaded) == list(expected)
    for name, x in expected.items():
        assert_same_bits(loaded[name], x, name)
        assert loaded[name].flags.writeable
        assert loaded[name].flags.aligned


every_kind = pytest.mark.parametrize("name", ["m.safetensors", "m.npz", "small.npz", INDEX])


@every_kind
def test_names_choose_the_arrays_and_their_order(name):
    assert_same(sf.load(write(name)), ARRAYS)
    assert_same(sf.load(name, names=iter("cbc")), {key: ARRAYS[key] for key in "cb"})
    assert sf.load(name, names=[]) == {}
    with pytest.raises(KeyError, match=rf"{name} has no array 'aa', 'z' \(did you mean 'a'.*b, c"):
        sf.load(name, names=["b", "aa", "z"])


@pytest.mark.parametrize("names", ["a", 3, [0], b"a"])
def test_bad_names_are_refused(names):
    with pytest.raises(TypeError, match="must be a"):
        sf.load(write("m.npz"), names=names)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_lone_array_by_name_comes_in_a_dict(name):
    sf.save(name, ARRAYS["a"])
    assert_same(sf.load(name, names=["arr_0"]), {"arr_0": ARRAYS["a"]})


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@every_kind
def test_only_what_is_asked_for_is_read_and_held(name):
    big = np.random.default_rng(0).integers(256, size=1 << 22, dtype=np.uint8)
    if name == "m.npz":
        big = big.view(">u2")
    write(name, {**ARRAYS, "c": big})

    def cost(names):
        before = bytes_read()
        tracemalloc.start()
        try:
            sf.load(name, names)
            return bytes_read() - before, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    sf.load(name, ["a"])  # for the imports
    assert max(cost(["a", "b"])) < big.nbytes / 16
    assert all(big.nbytes < amount < 1.4 * big.nbytes for amount in cost(None))


@pytest.mark.wide
def test_no_mapping_counts_as_a_second_copy():
    sf.save("m.safetensors", {key: np.ones(16 << 20, np.uint8) for key in "abcd"})
    done = run_python(
        """
        import re, safetensors.numpy, simdfrag as sf
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        before = peak()
        print(sum(x.sum() for x in sf.load("m.safetensors").values()) >> 20, peak() - before)
        """
    )
    total, mebibytes = map(int, done.stdout.split())
    assert (total, mebibytes < 72) == (64, True)


@pytest.mark.parametrize("name", ["m.safetensors", "m.npz"])
@pytest.mark.parametrize("new", ["53aa51172d14", "m.bin", "m.npy"])
def test_the_content_names_the_format(name, new):
    os.rename(write(name), new)
    assert_same(sf.load(new), ARRAYS)


def test_a_header_whose_length_reads_as_a_brace():
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
    Path("blob").write_bytes(struct.pack("<Q", ord("{")) + header.ljust(ord("{")) + b"\7")
    assert sf.load("blob")["w"].tolist() == [7]


def test_a_file_that_is_replaced_while_it_opens_is_not_mixed_up(monkeypatch):
    write("m.safetensors")
    newer, real = [write("new.safetensors", {"z": np.arange(99)})], safetensors.safe_open

    def replacing(path, framework):
        if newer:
            os.replace(newer.pop(), path)
        return real(path, framework)

    monkeypatch.setattr(safetensors, "safe_open", replacing)
    assert_same(sf.load("m.safetensors"), {"z": np.arange(99)})


def test_only_the_shards_that_are_needed_are_opened():
    write(INDEX)
    os.remove("2.safetensors")
    assert list(sf.load(INDEX, names=["c", "a"])) == ["c", "a"]
    with pytest.raises(FileNotFoundError, match=rf"{INDEX} names a shard.*2\.safetensors"):
        sf.load(INDEX)


def cached(revision, arrays):
    """The index of a new snapshot, laid out as huggingface_hub does."""
    snapshot, blobs = Path("model/snapshots", revision), Path("model/blobs")
    snapshot.mkdir(parents=True)
    blobs.mkdir(exist_ok=True)
    write(str(snapshot / INDEX), arrays)
    for path in list(snapshot.iterdir()):
        blob = path.replace(blobs / f"{hash(path.read_bytes()) % 2**64:x}")
        path.symlink_to(f"../../blobs/{blob.name}")
    return snapshot / INDEX


def test_a_sharded_model_in_a_hugging_face_cache():
    index = cached("first", ARRAYS)
    Path("link").symlink_to(index)
    for path in (index, index.resolve(), "link"):
        assert_same(sf.load(path), ARRAYS)
    trained = {**ARRAYS, "b": -ARRAYS["b"]}
    assert_same(sf.load(cached("second", trained)), trained)
    assert_same(sf.load("link"), ARRAYS)
    with pytest.raises(ValueError, match=r"several revisions.*first.*second"):
        sf.load(index.resolve())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"weight_map": {"a"', "not a whole JSON file"),
        ("", "not a whole JSON file"),
        ('{"hidden_size": 384}', 'no "weight_map"'),
        ("[]", 'no "weight_map"'),
        ('{"weight_map": {"a": 1}}', "no file in its folder"),
        ('{"weight_map": {"a": "../1.safetensors"}}', "no file in its folder"),
        ('{"weight_map": {"a": "2.safetensors"}}', "2.safetensors, which has no such tensor"),
        (json.dumps({"weight_map": {"a": INDEX}}), "not a whole safetensors file"),
    ],
)
def test_a_bad_index(text, words):
    Path(write(INDEX)).write_text(text)
    with pytest.raises(ValueError, match=f"{INDEX}.*{words}"):
        sf.load(INDEX)


def test_what_the_index_leaves_out_is_told():
    Path(write(INDEX)).write_text('{"weight_map": {"a": "1.safetensors"}}')
    with pytest.warns(RuntimeWarning, match=r"leaves out c, which 1\.safetensors holds"):
        assert list(sf.load(INDEX)) == ["a"]


USES = [np.asarray, len, sf.softmax, lambda x: x.shape, lambda x: 2 * x, lambda x: x[0]]
USES += [lambda x: x == 0, lambda x: sf.save("copy.safetensors", {"x": x})]


def assert_only_its_use_stops(name, key, error, words, others):
    loaded = sf.load(name)
    entry = loaded.pop(key)
    assert_same({other: loaded[other] for other in others}, others)
    assert_same(sf.load(name, names=others), others)
    assert words in repr(copy.deepcopy(pickle.loads(pickle.dumps(entry))))
    for use in (*USES, lambda _: sf.load(name, names=[*others, key])):
        with pytest.raises(error, match=words) as caught:
            use(entry)
        assert name in str(caught.value)
        assert key in str(caught.value)


@pytest.mark.parametrize(
    ("dtype", "shape", "size"),
    [("F8_E8M0", [3], 3), ("F4", [3, 2], 3), ("F6_E2M3", [4], 3), ("C64", [], 8)],
)
def test_a_tensor_of_an_unknown_type_stops_only_its_own_use(dtype, shape, size):
    first, last = np.array([1.5, -2], sf.float8_e4m3fn), np.array([[3], [2**-99]], sf.bfloat16)
    write_raw(
        "m.safetensors",
        ("z", "F8_E4M3", [2], first.tobytes()),
        ("none", "F32", [0, 2], b""),
        ("scale", dtype, shape, b"\xff" * size),
        ("flag", "BOOL", [], b"\1"),
        ("w", "BF16", [2, 1], last.tobytes()),
    )
    others = {"z": first, "none": np.ones((0, 2), "f4"), "flag": np.array(True), "w": last}
    assert_only_its_use_stops("m.safetensors", "scale", ValueError, f"type {dtype}", others)


def test_a_type_that_safetensors_lacks_is_named():
    write_raw("m.safetensors", ("q", "Q3_K", [8], b"abc"))
    with pytest.raises(ValueError, match=r"m\.safetensors.*type Q3_K.*newer safetensors"):
        sf.load("m.safetensors")


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        ("a remark", TypeError, "U8"),
        (np.ones(2, np.complex64), TypeError, "complex64"),
        ({"rate": 1}, ValueError, "unpickling"),
        (np.ones(2, sf.bfloat16), TypeError, "bfloat16"),
        (np.ones(2, sf.float8_e4m3fn), TypeError, "float8"),
        (np.ones(2, sf.float8_e5m2), TypeError, "float8"),
        (None, ValueError, "not a .npy file"),
    ],
)
def test_a_member_of_an_unknown_type_stops_only_its_own_use(value, error, words):
    write("run.npz", ARRAYS if value is None else {"note": value, **ARRAYS})
    with zipfile.ZipFile("run.npz", "a") as archive:
        archive.writestr("folder/", "")
        if value is None:
            archive.writestr("note", "plain text")
    assert_only_its_use_stops("run.npz", "note", error, words, ARRAYS)


@pytest.mark.parametrize("dtype", [sf.bfloat16, sf.float8_e4m3fn, sf.float8_e5m2])
def test_what_numpy_saved_of_a_type_that_it_lacks(dtype):
    np.save("x.npy", np.ones(2, dtype))
    with pytest.raises(TypeError, match=rf"x\.npy.*{np.dtype(dtype).name}"):
        sf.load("x.npy")


@pytest.mark.parametrize("name", ["m.safetensors", "m.npz", "m.npy", "m.index.json", "53aa"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:53aa\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "a web page"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (pickle.dumps({"w": 1}, 2), "a pickle"),
    ],
)
def test_what_stands_in_for_a_checkpoint_is_named(name, content, words):
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} is .*{words}"):
        sf.load(name)


@pytest.mark.parametrize("mask", only([64], [1, 2, 3, 8, 64, 128, 255]))
@pytest.mark.parametrize("name", ["m.npz", "small.npz"])
def test_no_changed_byte_of_an_archive_goes_unnoticed(name, mask):
    whole = Path(write(name)).read_bytes()
    for i, byte in enumerate(whole):
        Path(name).write_bytes(whole[:i] + bytes([byte ^ mask]) + whole[i + 1 :])
        try:
            outcome = sf.load(name)
        except Exception as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert name in outcome, i
        else:
            assert_same(outcome, ARRAYS)


def test_a_directory_that_hides_an_array():
    whole = bytearray(Path(write("m.npz")).read_bytes())
    last = whole.rindex(b"PK\1\2")
    Path("twins.npz").write_bytes(whole[:last] + whole[last:].replace(b"c.npy", b"a.npy"))
    with pytest.raises(zipfile.BadZipFile, match=r"twins\.npz.*differ"):
        sf.load("twins.npz")
    whole[whole.rindex(b"PK\1\2", 0, last) + 32] = 99  # the length of a comment
    Path("m.npz").write_bytes(whole)
    with pytest.raises(zipfile.BadZipFile, match=r"m\.npz.*lists 2 of its 3 entries"):
        sf.load("m.npz")


def test_a_large_member_whose_shape_has_shrunk():
    whole = Path(write("m.npz", {"x": np.ones(90000)})).read_bytes()
    Path("m.npz").write_bytes(whole.replace(b"(90000,)", b"(10000,)"))
    with pytest.raises(zipfile.BadZipFile, match=r"m\.npz.*CRC"):
        sf.load("m.npz")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"}", b"|"),
        (b"}", b"\0"),
        (b"(2, 3), }       ", b"(2, 3000000000)}"),
        (b"(2, 3)", b"(2,-3)"),
        (b"'<f2'", b"'<f3'"),
        (b"'shape'", b"b'shap'"),
        (b"NUMPY\1", b"NUMPY\7"),
    ],
)
def test_a_damaged_header(old, new):
    np.save("x.npy", ARRAYS["a"])
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(old, new, 1))
    with pytest.raises(ValueError, match=r"x\.npy"):
        sf.load("x.npy")


def test_what_follows_an_array_is_told():
    with open("x.npy", "wb") as file:
        np.save(file, ARRAYS["a"])
        np.save(file, ARRAYS["b"])
    with pytest.warns(RuntimeWarning, match=r"x\.npy has 168 bytes after its array"):
        assert_same_bits(sf.load("x.npy"), ARRAYS["a"])


@pytest.mark.parametrize("x", [ARRAYS, ARRAYS["a"], {}])
def test_metadata_is_saved(x):
    metadata = {"format": "pt", "é": ""}
    sf.save("m.safetensors", x, metadata=metadata)
    with safetensors.safe_open("m.safetensors", "numpy") as file:
        assert file.metadata() == metadata | ({} if type(x) is dict else {"simdfrag": "one array"})
    np.testing.assert_equal(sf.load("m.safetensors"), x)


@pytest.mark.parametrize(
    ("name", "metadata", "error", "words"),
    [
        ("m.npz", {"format": "pt"}, ValueError, "save as .safetensors"),
        ("m.safetensors", {"step": 7}, TypeError, "'step' to 7"),
        ("m.safetensors", "pt", TypeError, "dict of strings"),
        ("m.safetensors", {"simdfrag": "one array"}, ValueError, "library's own"),
    ],
)
def test_bad_metadata_writes_nothing(name, metadata, error, words):
    with pytest.raises(error, match=words):
        sf.save(name, ARRAYS, metadata=metadata)
    assert not os.listdir()


@pytest.mark.integration
def test_what_pytorch_writes():
    raw = np.arange(24, dtype=np.uint8).reshape(3, 8)
    known, unknown = ["bfloat16", "float8_e4m3fn", "float8_e5m2"], ["float4_e2m1fn_x2", "complex64"]
    tensors = {name: torch.tensor(raw).view(getattr(torch, name)) for name in known + unknown}
    Library("safetensors.torch").save_file(tensors, "m.safetensors")
    others = {name: raw.view(getattr(sf, name)) for name in known}
    assert_only_its_use_stops("m.safetensors", unknown[0], ValueError, "type F4", others)
    torch.save(tensors["bfloat16"], "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"pytorch_model\.bin is a PyTorch pickle"):
        sf.load("pytorch_model.bin")
