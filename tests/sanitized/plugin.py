"""Importing this fits generated code to the sanitizers.

Each large array of a program gets a heap block of its own. In the arena they lie side by side,
where ASan cannot see one run into the next.
"""

from pathlib import Path

from simdfrag.codegen.cpu import c
from simdfrag.codegen.values import Values
from simdfrag.runtime import compiler

_prelude, _in_arena = c.prelude, Values.in_arena
_HEADER = Path(__file__).with_name("arena.h").read_text()


def in_block(self, ctype, name, size):
    if type(self) is not Values:  # a GPU's
        return _in_arena(self, ctype, name, size)
    _in_arena(self, "char", f"{name}_place", size)
    self.out.line(f"OWN_BLOCK({ctype}, {name}, {name}_place, {size}, {self.ALIGNMENT});")


c.prelude = lambda target: _prelude(target) + _HEADER
Values.in_arena = in_block
# The same checks compile in a third of the time.
compiler.FLAGS += ("-Og", "--param=asan-instrumentation-with-call-threshold=0")
