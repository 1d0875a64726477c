"""The public names that tensor ops are written in. tensor/ imports this and nothing else of ours.

Each is the very object that `simdfrag` exports under that name, which `make lint` checks. The ops
cannot import `simdfrag` itself, since it imports them.
"""

from .backends.base import Tensor as Tensor
from .backends.choice import current_target as current_target
from .backends.choice import no_replay as no_replay
from .backends.choice import target as target
from .backends.choice import targets as targets
from .ir.tensor_cores import TensorCore as TensorCore
from .jit.arrays import asarray as asarray
from .jit.arrays import cdiv as cdiv
from .jit.arrays import copyto as copyto
from .jit.arrays import empty as empty
from .jit.arrays import result_type as result_type
from .jit.arrays import target_of as target_of
from .jit.composites import equal as equal
from .jit.composites import mask_fill as mask_fill
from .jit.composites import mask_where as mask_where
from .jit.composites import not_equal as not_equal
from .jit.composites import switch as switch
from .jit.debugging.running import debug as debug
from .jit.kernel import Kernel as Kernel
from .jit.kernel import kernel as kernel
from .jit.op import op as op
from .jit.program import Program as Program
from .jit.program import program as program
from .jit.views import broadcast_to as broadcast_to
from .jit.views import reshape as reshape
from .jit.views import transpose as transpose
from .lang.arrange import interleave as interleave
from .lang.caller import TraceError as TraceError
from .lang.control import Carry as Carry
from .lang.control import num_programs as num_programs
from .lang.control import program_id as program_id
from .lang.control import range as range
from .lang.control import use_warps as use_warps
from .lang.control import when as when
from .lang.fragments import Array as Array
from .lang.fragments import Tile as Tile
from .lang.masks import tail_mask as tail_mask
from .lang.math import *  # noqa: F403
from .lang.memory import Memory as Memory
from .lang.memory import scratch as scratch
from .lang.products import mac_pairs as mac_pairs
from .lang.products import mma as mma
from .lang.value import Scalar as Scalar
from .lang.value import Value as Value
from .runtime.compiler import CompileError as CompileError
from .runtime.include import get_include as get_include
from .runtime.threads import get_num_threads as get_num_threads
from .runtime.threads import set_num_threads as set_num_threads
from .targets import Target as Target
