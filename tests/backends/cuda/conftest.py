import gc
import sys

import pytest
from support import fake_frameworks


@pytest.fixture
def gpu(emulated_gpu):
    """The emulated GPUs, which the test must leave tidy."""
    gc.collect()
    yield emulated_gpu
    assert emulated_gpu.context_depth() == emulated_gpu.control.events == 0


@pytest.fixture(params=["torch", "cupy"])
def library(request, monkeypatch):
    module = getattr(fake_frameworks, f"make_{request.param}")()
    monkeypatch.setitem(sys.modules, request.param, module)
    return module
