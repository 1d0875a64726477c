"""The syntax of PTX: from text to variables, functions and their statements."""

import re
import struct
from collections import namedtuple
from dataclasses import dataclass, field

# `size` is None for an array of unknown length. `values` is the text of an initialiser.
Variable = namedtuple("Variable", "line space name type size alignment values")
Registers = namedtuple("Registers", "names")
Label = namedtuple("Label", "name")
Statement = namedtuple("Statement", "line guard opcode operands")
OPEN, CLOSE = "{}"


class PtxError(Exception):
    """The emulator does not know this PTX."""

    def __init__(self, cause, line=None):
        super().__init__(cause)
        self.line = line


@dataclass
class Function:
    name: str
    is_entry: bool
    results: list
    parameters: list
    limits: dict  # such as {"maxntid": [256, 1, 1]}
    body: list = field(default_factory=list)


@dataclass
class Module:
    variables: list = field(default_factory=list)
    functions: dict = field(default_factory=dict)


_NAME = r"[\w$%]+"
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_LINKAGE = r"(?:\.(?:visible|weak|extern)\s+)?"
_ITEM = re.compile(
    rf"""\s*(?:
      (?P<brace>[{{}}])
    | (?P<label>{_NAME})\s*:(?!:)
    | (?P<setting>\.(?:version|target|address_size|loc|file)\b.*)
    | {_LINKAGE}(?P<header>\.(?:entry|func)\b[^;{{]*);?
    | (?P<directive>\.[^;]*);
    | (?P<statement>(?:@(?P<guard>!?{_NAME})\s+)?(?P<opcode>[\w.:]+)(?P<operands>[^;]*));
    | (?P<other>\S+)
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(rf"\.(entry|func)\s*(?:\((.*?)\))?\s*({_NAME})\s*(?:\((.*?)\))?(.*)", re.S)
_VARIABLE = re.compile(
    rf"\s*{_LINKAGE}\.(global|const|shared|local|param)\s+(?:\.align\s+(\d+)\s+)?\.([bsuf](\d+))\s+"
    rf"(?:\.ptr\s+(?:\.\w+\s+)?\.align\s+\d+\s+)?({_NAME})(?:\[(\d*)\])?\s*(?:=(.*))?",
    re.S,
)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^\s,]+")
_LIMITS = ("maxntid", "reqntid", "minnctapersm", "maxnreg", "noreturn")


def parse(text):
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    module, function, depth, line, counted = Module(), None, 0, 1, 0
    for item in _ITEM.finditer(text):
        kind = item.lastgroup
        line += text.count("\n", counted, counted := item.start(kind))
        words = item[kind]
        if kind == "statement" and depth:
            operands = _OPERAND.findall(item["operands"])
            function.body.append(Statement(line, item["guard"], item["opcode"], operands))
        elif kind == "label" and depth:
            function.body.append(Label(words))
        elif kind == "brace" and function:
            module.functions[function.name] = function
            function.body.append(words)
            depth += 1 if words == OPEN else -1
        elif kind == "header":
            function = _function(words, line)
        elif kind == "setting":
            continue
        elif kind != "directive":
            raise PtxError(f"unknown syntax `{words}`", line)
        elif declared := re.match(r"\.reg\s*\.\w+\s(.*)", words, re.S):
            function.body.append(Registers(split(declared[1])))
        elif not words.startswith(".pragma"):
            (function.body if depth else module.variables).append(_variable(words, line))
    return module


def split(text):
    """The parts of a list, in any brackets or none."""
    return [part.strip() for part in (text or "").strip("{}() \t\n").split(",") if part.strip()]


def _function(header, line):
    kind, results, name, parameters, rest = _HEADER.fullmatch(header).groups()
    limits = {
        word: [int(number) for number in split(numbers)]
        for word, numbers in re.findall(r"\.(\w+)([^.]*)", rest)
    }
    if unknown := limits.keys() - _LIMITS:
        raise PtxError(f"unknown directive `.{unknown.pop()}`", line)
    results, parameters = ([_variable(p, line) for p in split(x)] for x in (results, parameters))
    return Function(name, kind == "entry", results, parameters, limits)


def _variable(text, line):
    if not (match := _VARIABLE.fullmatch(text)):
        raise PtxError(f"unknown directive `{text.split()[0]}`", line)
    space, alignment, kind, bits, name, length, values = match.groups()
    each = int(bits) // 8
    size = None if length == "" else each * int(length or 1)
    return Variable(line, space, name, kind, size, int(alignment or each), values)


def number(text, kind):
    """The bits of a literal that stands for a value of a type such as "f32"."""
    if text[:2].lower() not in ("0f", "0d"):
        if not re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|[1-9]\d*|0)U?", text):
            raise PtxError(f"unknown operand `{text}`")
        return int(text.removesuffix("U"), 0) % 2**64
    if (text[1].lower(), kind) in (("f", "f64"), ("d", "f32")):
        given, wanted = (">f", ">d") if kind == "f64" else (">d", ">f")
        text = "0x" + struct.pack(wanted, *struct.unpack(given, bytes.fromhex(text[2:]))).hex()
    return int(text[2:], 16)
