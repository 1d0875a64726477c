"""One run of a function beside its shadow: what it finds, and where it loses the thread."""

from __future__ import annotations

import contextlib
import enum
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...backends.base import Grid
from ...ir.dtypes import BY_NUMPY, FLOAT64, DType, NDArray, as_dtype
from ...ir.nodes import Function, Location
from ...ir.rounding import round_to
from ...ir.tensor_cores import TensorCore
from ...lang import caller
from .bit_tricks import Misread, misread
from .losses import OWN, Loss, Outcome, Site, Switch, Traits, injected
from .machine import Machine, prepared
from .memory import ShadowMemory, Storage, root_of
from .steps import Steps
from .widening import Form, Shadow

BITS = "the bits of a rounded value are read, and the figures leave out that rounding"
HINGES = "the bits of a rounded value are read, and the results hinge on how it was rounded"
GIVEN = "a narrow value from code that is not followed arrives, and the figures take it as exact"
_LIBRARIES = {"numpy", "torch", *sys.stdlib_module_names}
NO_END = "a loop does not end in float64"


class Mode(enum.Enum):
    """What code is given, that the check cannot follow."""

    REAL = enum.auto()  # the real values
    EXACT = enum.auto()  # those of the float64 run, so that it goes on in float64
    PLAIN = enum.auto()  # the same, and nothing but plain arrays is ever handed out


class Way(NamedTuple):
    """How a function is run."""

    mode: Mode = Mode.REAL
    widened: bool = False  # whether its inputs are float64
    nudge: float = 0.0  # the share by which floats are changed on their way out of the check
    rounds_away: bool = False  # whether a shadow whose bits are read takes its farther neighbour


@dataclass
class Survey:
    """What the runs of a function have found out about it."""

    sites: dict[Site, Traits] = field(default_factory=dict)  # in the order in which they first ran
    lines: dict[Location, None] = field(default_factory=dict)
    constants: weakref.WeakValueDictionary[int, NDArray] = field(
        default_factory=weakref.WeakValueDictionary
    )
    """The arrays that it found for itself in the first run, and that outlived that."""
    numbers: set[float] = field(default_factory=set)
    """Those in its attributes, globals and closures."""

    def note(self, site: Site, losses: Loss, accumulates: bool = False) -> None:
        traits = self.sites.setdefault(site, Traits())
        traits.losses |= losses
        traits.accumulates |= accumulates
        traits.calls += 1


class Run:
    """With a `switch` it is an experiment, and without one it fills `survey`."""

    def __init__(
        self, machine: Machine, survey: Survey, way: Way | None = None, switch: Switch | None = None
    ) -> None:
        self.machine, self.survey, self.switch = machine, survey, switch
        self.way = way or Way()
        self.mode = self.way.mode
        self.memory = ShadowMemory(machine)
        self.is_over = False
        self._arrivals: list[tuple[weakref.ref[NDArray], Location, bool]] = []
        self._as_left: dict[Storage, bytes] = {}
        self.lost: dict[Location, str] = {}
        """The lines past which errors cannot be followed, with the reason."""
        self.has_escapes = False
        """Whether values have gone to code that the check cannot follow."""
        self.maybe_lost: dict[Location, str] = {}
        """The same for a way out that is seldom a way back in, such as text."""
        self.doubt: tuple[Location, str] | None = None
        """Why its float64 results are not to be trusted."""
        self.is_hopeless = False
        """Whether that would hold in any other mode too."""
        self.has_left_range = False
        """Whether a value has overflowed or vanished where the check could not follow it."""

    def finish(self) -> None:
        """Leaves the arrays that the function found for itself as they were."""
        self.is_over = True
        for elements, copy in self.memory.shared.values():
            elements[...] = copy

    def escape(self, reason: str, *, seldom_back: bool = False) -> None:
        (self.maybe_lost if seldom_back else self.lost).setdefault(_line_of_user(), reason)
        self.has_escapes = True

    def distrust(self, reason: str, loc: Location | None = None, *, hopeless: bool = False) -> None:
        loc = loc or _line_of_user()
        if hopeless and not self.is_hopeless:
            self.doubt, self.is_hopeless = None, True
            self.lost.setdefault(loc, reason)
        self.doubt = self.doubt or (loc, reason)

    @property
    def is_beyond_escape(self) -> bool:
        """Whether a number from elsewhere may be one of the float64 run's, and not a constant."""
        return self.has_escapes and self.mode is not Mode.REAL

    def meet(self, array: NDArray) -> Storage | None:
        """The storage of an operand. One that has none is a constant, or it has lost its shadow."""
        storage = self.memory.find(array)
        self._check_untouched(storage)
        dtype = BY_NUMPY[array.dtype]
        if storage is None and array.size and dtype.is_float and dtype is not FLOAT64:
            root = root_of(array)
            number = array if any(array.strides) else array.flat[:1]  # it may be broadcast
            is_known = id(root) in self.survey.constants or _is_literal(number, self.survey.numbers)
            if self.is_beyond_escape and not is_known:
                self.distrust(f"a {dtype} value arrives that may have been rounded out of sight")
            elif self.mode is Mode.REAL and not is_known:
                self.survey.constants[id(root)] = root
                if not self.has_escapes and root.flags.writeable:  # as a fragment's lanes are not
                    is_sound = bool((array.astype(float) < np.inf).all())
                    self._arrivals.append((weakref.ref(root), _line_of_user(), is_sound))
        return storage

    def note_arrivals(self, results: Sequence[NDArray]) -> None:
        """After the run. An array that has not outlived it was no constant, but computed."""
        for reference, loc, is_sound in self._arrivals:
            if reference() is None or any(reference() is root_of(x) for x in results):
                self.lost.setdefault(loc, GIVEN)
                if not is_sound:
                    reason = "an infinity or a NaN arrives from code that is not followed"
                    self.distrust(reason, loc, hopeless=True)

    def lost_for(self, reason: str) -> Location | None:
        return next((loc for loc, why in self.lost.items() if why == reason), None)

    def read_rounded(self, level: int, loc: Location) -> None:
        if level > Misread.NOTHING:
            self.lost.setdefault(loc, BITS)
        if level == Misread.RANGE:
            self.distrust("bits are read of a value that its type cannot hold", loc, hopeless=True)

    @contextlib.contextmanager
    def shadow(self, array: NDArray, storage: Storage | None) -> Iterator[NDArray]:
        """An array as the float64 run has it. If it has a storage, it may be written to."""
        dtype = as_dtype(array.dtype)
        if storage is None:
            yield self.memory.widened(array)
        elif storage.lines_up(array) and (
            storage.dtype is dtype or not (dtype.is_float or storage.dtype.is_float)
        ):
            yield self.memory.view(array, storage)
        else:
            if storage.dtype.is_float:
                level = misread(self.memory.plane(storage), storage.dtype)
                self.read_rounded(level, caller.user_location())
            yield from self.memory.reinterpreted(array, storage, self.way.rounds_away)

    def exact(self, array: NDArray) -> NDArray:
        """The same, only to be read."""
        storage = self.meet(array)
        with self.shadow(
            array, storage if storage and storage.plane is not None else None
        ) as exact:
            return exact

    def writing(self, array: NDArray) -> Storage | None:
        """The storage of an array that is about to be written."""
        if not array.size:
            return None
        storage = self.memory.find(array) or self.memory.add(array, owned=False)
        self._check_untouched(storage)
        storage.written = True
        if not storage.owned:
            self.escape("a result goes to an array from elsewhere", seldom_back=True)
        return storage

    def has_written(self, array: NDArray) -> None:
        """Memory that the function can read unseen is spoiled, so that such a read shows."""
        storage = self.memory.find(array)
        if storage is None or storage.owned:
            if storage and array.size * array.itemsize == storage.stop - storage.start:
                self.memory.forget_if_exact(storage)
            return
        if self.mode is not Mode.REAL and as_dtype(array.dtype).is_float:
            array[...] = np.nan
        self._as_left[storage] = storage.elements().tobytes()

    def _check_untouched(self, storage: Storage | None) -> None:
        left = self._as_left.get(storage) if storage else None
        if storage and left is not None and left != storage.elements().tobytes():
            self.distrust("NumPy writes out of sight to an array that holds results", hopeless=True)

    def adopt(self, array: NDArray, exact: NDArray | None = None) -> None:
        """Takes charge of a new array, and of its shadow if that differs."""
        if array.size:
            storage = self.memory.find(array) or self.memory.add(array, owned=True)
            if exact is not None and (storage.dtype.is_float or not np.array_equal(exact, array)):
                self.memory.fill(storage, array, exact)

    def constant(self, number: float, narrow: NDArray) -> NDArray:
        """The shadow of a Python number that the real run has rounded."""
        exact, actual = np.array(number, float), narrow.astype(float)
        if not abs(exact - actual) > 0:
            return actual
        losses = self.losses_at("constant", OWN ^ Loss.ABSORPTION)
        outcome = Outcome("constant", as_dtype(narrow.dtype), actual, exact)
        return injected(outcome, exact, losses) if losses else exact

    def map(
        self,
        function: Function,
        stored: Sequence[DType | None],
        inputs: Sequence[NDArray],
        outs: Sequence[NDArray],
        opaque: bool = False,
    ) -> None:
        """Runs a kernel's shadow. The caller sees to the losses of an `opaque` one."""
        shadow, switch = self._prepare(function, Form(tuple(stored)), opaque)
        flags = [np.empty(outs[0].shape, np.int32) for _ in shadow.tricks]
        self.machine.map(shadow.function, [*inputs, *switch], [*outs, *flags])
        for loc, levels in zip(shadow.tricks, flags, strict=True):
            self.read_rounded(levels.max(initial=0), _of_user(loc))

    def launch(
        self, function: Function, grid: Grid, form: Form, args: Sequence[NDArray], opaque: bool
    ) -> None:
        shadow, switch = self._prepare(function, form, opaque)
        flags = np.zeros(len(shadow.tricks), np.int32)
        try:
            operands = [*args, *switch, *[flags] * bool(shadow.tricks)]
            self.machine.launch(shadow.function, grid, operands, opaque)
        except (AssertionError, IndexError) as error:
            is_loop = isinstance(error, AssertionError) and not opaque
            self.distrust(NO_END if is_loop else f"in float64, {error}", hopeless=True)
        for loc, level in zip(shadow.tricks, flags.tolist(), strict=True):
            self.read_rounded(level, _of_user(loc))

    def _prepare(
        self, function: Function, form: Form, opaque: bool
    ) -> tuple[Shadow, list[NDArray]]:
        known, form = prepared(function), form._replace(rounds_away=self.way.rounds_away)
        if not opaque and self.switch is None:
            self._survey(known.steps)
        elif not opaque and self.switch:
            site, losses, others = self.switch
            sites = [*map(_site_of_user, known.steps.traits)]
            if site in sites or others:
                numbers = sites.index(site) if site in sites else -1, losses, others
                switch = [np.array(int(number), np.int32) for number in numbers]
                possible = losses | others | (OWN if (losses | others) & OWN else Loss.NONE)
                return known.shadow(form._replace(switched=possible)), switch
        return known.shadow(form), []

    def _survey(self, steps: Steps) -> None:
        self.survey.lines.update(dict.fromkeys(map(_of_user, steps.lines)))
        for site, traits in steps.traits.items():
            self.survey.sites.setdefault(_site_of_user(site), traits)

    def losses_at(
        self, op: str, possible: Loss, accumulates: bool = False, unit: TensorCore | None = None
    ) -> Loss:
        """Those that are switched on for an op that the user's current line calls."""
        site = Site.at(caller.user_location(), op, unit)
        if self.switch is not None:
            return self.switch.of(site) if possible else Loss.NONE
        self.survey.lines[site.loc] = None
        if possible:
            self.survey.note(site, possible, accumulates)
        return Loss.NONE


def _line_of_user() -> Location:
    """Above the libraries that a value may have been handed to."""
    frame = caller.user_frame()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def _of_user(loc: Location) -> Location:
    return caller.user_location() if caller.is_ours(loc) else loc


def _site_of_user(site: Site) -> Site:
    return Site.at(caller.user_location(), site.op, site.unit) if caller.is_ours(site.loc) else site


def _is_literal(array: NDArray, known: Iterable[float]) -> bool:
    """Whether this is one number that the user's code spells out or holds, as in `half(1.3)`."""
    if array.size != 1:
        return False
    frame = caller.user_frame()
    held = (*frame.f_code.co_consts, *frame.f_locals.values())
    numbers = [x for x in held if type(x) in (int, float) and abs(x) < 1e300]
    value = array.astype(float).item()
    nearest = round_to(np.array([0, *numbers, *known], float), as_dtype(array.dtype)).astype(float)
    return bool(np.isfinite(value) and value in nearest)
