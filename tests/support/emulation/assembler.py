"""From PTX to an image: gives each name its place, and each operand its number.

Recursion is refused, so every function has registers and a frame of its own, at fixed places.
"""

import collections
import graphlib
import math
import re
from collections import namedtuple

from . import image, ptx
from .instructions import exists, form
from .ptx import PtxError

GAP = 64  # bytes around each variable, in which an access is out of bounds
COLLECTIVES = ("SYNCWARP", "SHFL", "VOTE", "REDUX")
WARP_WIDE = ("LDMATRIX", "MMA")  # collectives with no mask
SPECIAL = {
    **{f"%{name}.x": name.upper() for name in ("tid", "ntid", "ctaid", "nctaid")},
    **{f"%{name}": name.upper() for name in ("laneid", "warpid", "dynamic_smem_size")},
    "_": "SINK",
}
# The driver takes only launches of one dimension.
FIXED = {
    **{f"%{name}.{axis}": 0 for name in ("tid", "ctaid") for axis in "yz"},
    **{f"%{name}.{axis}": 1 for name in ("ntid", "nctaid") for axis in "yz"},
    "WARP_SZ": 32,
}
_ADDRESS = re.compile(r"\[\s*([^\s+\]]+)\s*\+?\s*(.*?)\s*\]")  # a base and an offset

Place = namedtuple("Place", "space start size")
Callable = namedtuple("Callable", "start link results parameters registers places")


def assemble(text, arch):
    """The image of a module for one architecture, for the stand-in driver's cuModuleLoadData."""
    try:
        return _Module(ptx.parse(text), arch).write(text)
    except PtxError as error:
        if error.line:
            error.args = (f"{error}\nPTX line {error.line}: {_line(text, error.line)}",)
        raise


def _line(text, number):
    return text.split("\n")[number - 1].strip()[:200]


def _call(statement):
    """The results, the function and the arguments."""
    parts = statement.operands
    results, name, *rest = parts if parts[0].startswith("(") else ["", *parts]
    return ptx.split(results), name, ptx.split(rest[0] if rest else "")


class _Module:
    def __init__(self, module, arch):
        self.module, self.arch = module, arch
        self.code, self.constants, self.callables = [], {}, {}
        self.data, self.ends = bytearray(), collections.Counter()
        self.names = {}
        for variable in module.variables:
            if variable.size is not None:
                self.names[variable.name] = self.place(variable, variable.space)
        # Any function may declare static shared memory, and the dynamic comes after all of it.
        self.own_shared = {
            item: self.place(item, "shared")
            for function in module.functions.values()
            for item in function.body
            if isinstance(item, ptx.Variable) and item.space == "shared"
        }
        self.dynamic = Place("shared", self._take("shared", 0, 128), 0)
        for variable in module.variables:
            if variable.size is None and variable.space == "shared":
                self.names[variable.name] = self.dynamic
        for name in self._callees_first():
            self.callables[name] = _Function(self, module.functions[name]).assemble()

    def _callees_first(self):
        """Threads in a call then have the lower program counter, and the others wait for them."""
        functions = self.module.functions
        self.callees = {
            name: functions.keys()
            & {_call(s)[1] for s in f.body if getattr(s, "opcode", "").startswith("call")}
            for name, f in functions.items()
        }
        graph = {name: sorted(callees) for name, callees in self.callees.items()}
        try:
            return list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            raise PtxError(f"`{error.args[1][0]}` is recursive") from None

    def _take(self, region, size, alignment):
        start = -(-(self.ends[region] + GAP) // alignment) * alignment
        self.ends[region] = start + size
        return start

    def place(self, variable, space):
        is_data = space in ("global", "const")
        start = self._take("data" if is_data else space, variable.size, variable.alignment)
        if is_data:
            each = int(variable.type[1:]) // 8
            try:
                values = [ptx.number(v, variable.type) for v in ptx.split(variable.values)]
            except PtxError as error:
                raise PtxError(str(error), variable.line) from None
            content = b"".join(v.to_bytes(8, "little")[:each] for v in values)
            self.data += bytes(start - len(self.data)) + content.ljust(variable.size, b"\0")
        return Place(space, start, variable.size)

    def constant(self, value):
        return ~self.constants.setdefault(value % 2**64, len(self.constants))

    def _entry(self, writer, function):
        own = self.callables[function.name]
        places = {space: [] for space in ("generic", "global", "shared", "local", "const", "param")}
        for place in sorted(own.places):
            places[place.space].append(place[1:])
        threads = {name: math.prod(numbers) for name, numbers in function.limits.items()}
        return {
            "name": writer.add_bytes(function.name.encode() + b"\0")[0],
            "start": own.start,
            "registers": own.registers,
            "shared": sum(size for _, size in places["shared"]),
            "most_threads": threads.get("maxntid", 0),
            "exact_threads": threads.get("reqntid", 0),
            "variables": [writer.add("Extent", rows) for rows in places.values()],
        }

    def write(self, text):
        writer, functions = image.Writer(), self.module.functions.values()
        return writer.finish(
            arch=self.arch,
            dynamic_shared=self.dynamic.start,
            entries=writer.add("Entry", [self._entry(writer, f) for f in functions if f.is_entry]),
            code=writer.add("Instruction", self.code),
            constants=writer.add("uint64_t", list(self.constants)),
            data=writer.add_bytes(self.data),
            text=writer.add_bytes(text.encode() + b"\0"),
        )


class _Scope:
    """What one pair of braces declares."""

    def __init__(self):
        self.names, self.families, self.labels, self.jumps = {}, set(), {}, []


class _Function:
    def __init__(self, module, function):
        self.module, self.function, self.known = module, function, image.enums()
        callees = [module.callables[name] for name in module.callees[function.name]]
        # Functions that are never in progress together may share registers. Each thread has its
        # own lane of them, so it does not matter that another thread is in another function.
        self.registers = max([self.known["REG_FIRST_FREE"], *(c.registers for c in callees)])
        self.places = set().union(*(c.places for c in callees))
        self.scopes = [_Scope()]
        self.scopes[0].names |= {k: self.known[f"REG_{name}"] for k, name in SPECIAL.items()}
        self.link = self.new_register()

    def assemble(self):
        function, start = self.function, len(self.module.code)
        space = "param" if function.is_entry else "local"
        results = [self.declare(variable, space) for variable in function.results]
        parameters = [self.declare(variable, space) for variable in function.parameters]
        last = ptx.Statement(1, None, "ret", [])
        for item in [*function.body, last]:
            if isinstance(item, ptx.Statement):
                try:
                    self.statement(item)
                except PtxError as error:
                    raise PtxError(str(error), item.line) from None
            else:
                self.structure(item)
        for _, label, line in self.scopes[0].jumps:
            raise PtxError(f"unknown label `{label}`", line)
        return Callable(start, self.link, results, parameters, self.registers, self.places)

    def structure(self, item):
        scope = self.scopes[-1]
        if isinstance(item, ptx.Label):
            scope.labels[item.name] = len(self.module.code)
        elif isinstance(item, ptx.Variable):
            self.declare(item, "local" if item.space == "param" else item.space)
        elif isinstance(item, ptx.Registers):
            for name in item.names:
                if name.endswith(">"):  # few of `%r<900>` are used, so each gets a number then
                    scope.families.add(name.partition("<")[0])
                else:
                    scope.names[name] = self.new_register()
        elif item == ptx.OPEN:
            self.scopes.append(_Scope())
        else:
            for operands, label, line in self.scopes.pop().jumps:
                if label in scope.labels:
                    operands[0] = self.module.constant(scope.labels[label])
                else:
                    self.scopes[-1].jumps.append((operands, label, line))

    def new_register(self):
        self.registers += 1
        return self.registers - 1

    def declare(self, variable, space):
        place = self.module.own_shared.get(variable) or self.module.place(variable, space)
        self.scopes[-1].names[variable.name] = place
        self.places.add(place)
        return place

    def find(self, name):
        """A register's number, a Place, or None."""
        for scope in reversed(self.scopes):
            if name in scope.names:
                return scope.names[name]
            if name.rstrip("0123456789") in scope.families:
                return scope.names.setdefault(name, self.new_register())
        if place := self.module.names.get(name):
            self.places.add(place)
        return place

    def value(self, text, literal=None):
        found = self.find(text)
        if isinstance(found, Place):
            window = self.known["GLOBAL"] << self.known["WINDOW_SHIFT"]
            return self.module.constant(found.start + window * (found.space == "global"))
        if found is None:
            return self.module.constant(FIXED[text] if text in FIXED else ptx.number(text, literal))
        return found

    def emit(self, statement, kind, operands, members=0):
        guard, flags = statement.guard or "_", kind.flags
        if guard.startswith("!"):
            guard, flags = guard[1:], flags | self.known["FLAG_UNLESS"]
        op = self.known[f"OP_{kind.op}"]
        if kind.op in WARP_WIDE:
            members = self.module.constant(0xFFFFFFFF)
        fields = (*kind[1:6], flags, kind.count, self.value(guard), members, operands)
        self.module.code.append((statement.line, op, *fields))

    def statement(self, statement):
        kind, texts = form(statement.opcode), statement.operands
        if not exists(statement.opcode, self.module.arch):
            raise PtxError(f"sm_{self.module.arch} has no `{statement.opcode}`")
        if kind.op == "CALL":
            return self.call(statement, kind)
        if len(texts) != kind.arity:
            raise PtxError(f"unknown form of `{statement.opcode}`, with {len(texts)} operands")
        if kind.op in ("LD", "ST", "ATOM", "LDMATRIX", "CP_ASYNC"):
            return self.access(statement, kind)
        if kind.op == "BRA":
            self.scopes[-1].jumps.append((operands := [0], texts[0], statement.line))
            return self.emit(statement, kind, operands)
        if kind.op == "RET":
            op = "EXIT" if self.function.is_entry else "RET"
            return self.emit(statement, kind._replace(op=op), [self.link])
        if kind.op == "MOV" and (vector := [t for t in texts if t.startswith("{")]):
            op = "UNPACK" if vector[0] is texts[0] else "PACK"
            kind = kind._replace(op=op, count=len(ptx.split(vector[0])))
            texts = [part for text in texts for part in ptx.split(text)]
        elif kind.op == "MMA":
            texts = [part for text in texts for part in ptx.split(text)]
        elif kind.op == "SHFL":
            texts = [*f"{texts[0]}|_".split("|")[:2], *texts[1:]]
        elif kind.op == "BAR" and kind.arity == 1:
            texts = ["_", *texts]
        operands = [self.value(text, kind.literal) for text in texts]
        members = operands.pop() if kind.op in COLLECTIVES else 0
        return self.emit(statement, kind, operands, members)

    def access(self, statement, kind):
        addresses = [m.groups() for m in map(_ADDRESS.fullmatch, statement.operands) if m]
        texts = [p for text in statement.operands if text[0] != "[" for p in ptx.split(text)]
        if statement.opcode.startswith("red"):
            texts.insert(0, "_")
        place = self.find(addresses[0][0])
        if isinstance(place, Place) and kind.space in (self.known["PARAM"], self.known["GENERIC"]):
            kind = kind._replace(space=self.known[place.space.upper()])
        elif kind.space == self.known["PARAM"] and not self.function.is_entry:
            kind = kind._replace(space=self.known["LOCAL"])
        operands = [self.value(part or "0") for address in addresses for part in address]
        self.emit(statement, kind, operands + [self.value(text, kind.literal) for text in texts])

    def call(self, statement, kind):
        results, name, arguments = _call(statement)
        if not (callee := self.module.callables.get(name)):
            raise PtxError(f"unknown function `{name}`")
        constant = self.module.constant

        def copy(to, source):
            operands = [constant(n) for n in (to.start, source.start, min(to.size, source.size))]
            self.emit(statement, kind._replace(op="COPY"), operands)

        for parameter, argument in zip(callee.parameters, arguments, strict=True):
            copy(parameter, self.find(argument))
        self.emit(statement, kind, [constant(callee.start), callee.link])
        for result, returned in zip(results, callee.results, strict=True):
            copy(self.find(result), returned)
