"""Two mistakes of NVRTC's optimiser, which the emulator sees, and the empty asm that prevents each.

If a newer NVRTC gets a plain form right, these tests say so by failing.
"""

import numpy as np
import pytest
from support import assert_same_bits, emulation
from support.emulation import snippets

DEPTH = 40
SOURCE = f"""
__device__ unsigned lane(unsigned pair, int i) {{
    HIDE("+r"(i));
    return __shfl_sync(~0u, i % 2 ? pair >> 16 : pair & 0xffff, i / 2);
}}

extern "C" __global__ void list_lanes(const unsigned *pairs, unsigned *out) {{
    const unsigned pair = pairs[threadIdx.x];
#pragma unroll 8
    for (long long i = 0; i < {DEPTH}; i++) out[32 * i + threadIdx.x] = lane(pair, (int)(i % 64));
}}

extern "C" __global__ void keep_negatives(float *values) {{
    const float x = values[threadIdx.x];
    float compared = x;
    HIDE("+f"(compared));
    values[threadIdx.x] = compared < 0 ? x : 0;
}}
"""
PLAIN = f"#define HIDE(operand)\n{SOURCE}"
MENDED = f'#define HIDE(operand) asm("" : operand)\n{SOURCE}'


@pytest.fixture(autouse=True, params=[(60, 12), (90, 12), (90, 13)], ids=str)
def compiler(request):
    arch, major = request.param
    with emulation.using_nvrtc(major), emulation.installed(arch):
        yield


def test_a_shuffle_in_a_partly_unrolled_loop():
    def listed(source):
        lanes, out = np.arange(64, dtype=np.uint16), np.zeros((DEPTH, 32), np.uint32)
        snippets.launch(snippets.function(source, "list_lanes"), lanes, out)
        return out[:, 0].tolist()

    assert listed(MENDED) == list(range(DEPTH))
    # An odd lane comes from thread i, and not from thread i / 2.
    assert listed(PLAIN) == [2 * (i % 32) + 1 if i % 2 else i for i in range(DEPTH)]


def test_a_choice_that_becomes_a_minimum():
    def kept(source):
        values = np.resize(np.float32([-0.0, 0, -1, 1]), 32)
        snippets.launch(snippets.function(source, "keep_negatives"), values)
        return values[:4]

    assert_same_bits(kept(MENDED), np.float32([0, 0, -1, 0]))
    assert_same_bits(kept(PLAIN), np.float32([-0.0, 0, -1, 0]))
