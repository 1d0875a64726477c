"""The conformance vectors on this machine's GPU. They need no oracle package."""

import pytest
import support
from support import conformance

import simdfrag as sf


@pytest.mark.parametrize("name", conformance.VECTORS)
def test_the_conformance_vectors_on_cuda(name):
    if not support.with_cuda:
        pytest.skip("needs an NVIDIA GPU")
    conformance.VECTORS[name](lambda: sf.target("cuda"))
