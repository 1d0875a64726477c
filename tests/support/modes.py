"""Runs code under a caller's rounding or flush-to-zero mode."""

import contextlib
import platform

from simdfrag.runtime import native

# Values of the control register: MXCSR or FPCR.
MODES = {
    "x86_64": {"down": 0x3F80, "up": 0x5F80, "toward zero": 0x7F80, "flush": 0x9FC0},
    "aarch64": {"down": 2 << 22, "up": 1 << 22, "toward zero": 3 << 22, "flush": 1 << 24},
}.get(platform.machine(), {})


@contextlib.contextmanager
def caller_mode(name):
    lib = native.extension().lib
    saved = lib.sf_enter_default_mode()
    lib.sf_leave_default_mode(MODES[name])
    try:
        yield
    finally:
        left = lib.sf_enter_default_mode()
        lib.sf_leave_default_mode(saved)
    assert left == MODES[name]
