"""Each rule of the lint on imports fails on what it is there to forbid."""

import types

import simdfrag as sf
from simdfrag import core
from simdfrag.lang import math
from tools.check_imports import circles, private_imports, private_names, read_imports


def test_a_circle_is_found_even_through_a_lazy_import():
    imports = dict(read_imports())
    assert not [*circles(imports)]
    assert "simdfrag.backends.cuda.backend" in imports["simdfrag.backends.choice"]  # in a function
    imports["simdfrag.backends.cuda.array"] |= {"simdfrag.backends.choice"}
    (found,) = circles(imports)
    assert "simdfrag.backends.cuda.array -> simdfrag.backends.choice" in found


def test_a_tensor_op_may_import_only_the_public_names():
    imports = dict(read_imports())
    assert not [*private_imports(imports)]
    imports["simdfrag.tensor.softmax"] |= {"simdfrag.lang.math"}
    (found,) = private_imports(imports)
    assert found.startswith("simdfrag.tensor.softmax imports simdfrag.lang.math")


def test_nothing_private_can_be_passed_on_through_core():
    assert not [*private_names(core)]
    offered = types.ModuleType("core")
    vars(offered).update(exp=sf.exp, apply=math.apply, astype=math.astype, _add=sf.add)
    assert [line.split()[0] for line in private_names(offered)] == [
        "core.apply",
        "core.astype",
        "core._add",
    ]
