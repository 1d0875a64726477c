"""The instructions that the emulator knows, with their modifiers. Any other is an error."""

import functools
import re
from collections import namedtuple

from .image import enums
from .ptx import PtxError

# The fields of an Instruction in image.h that its name decides. `literal` is the type of numbers.
Form = namedtuple("Form", "op how rounding space type source flags count literal arity")

_WORDS = {
    "INT": "[su](?:16|32|64)",
    "BITS": "b(?:16|32|64)",
    "HALF": "b?f16(?:x2)?",
    "FLOAT": "f32|f64|b?f16(?:x2)?",
    "ANY": "[bsu](?:8|16|32|64)|f32|f64",
    "WHOLE": "[su](?:8|16|32|64)",
    "ROUND": "rn|rz|rm|rp",
    "ORDER": "eq|ne|lt|le|gt|ge",
    "SCOPE": "cta|gpu|sys",
    "SPACE": "global|shared|shared::cta|local|const|param",
    "ATOMIC": "add|min|max|and|or|xor|inc|dec",
}

# The op in image.h, the number of operands as written, and the spelling. In that, a space stands
# for a dot, `a|b` is a choice, and `a?` may be left out.
_TABLE = [
    ("MOV", 2, "mov pred|ANY"),
    ("SELP", 4, "selp ANY"),
    ("ADD", 3, "add|addc cc? INT"),
    ("SUB", 3, "sub|subc cc? INT"),
    ("MUL", 3, "mul lo|hi|wide INT"),
    ("MAD", 4, "mad|madc lo|hi|wide cc? INT"),
    *((name.upper(), 3, f"{name} INT") for name in ("div", "rem", "min", "max")),
    *((name.upper(), 2, f"{name} s16|s32|s64") for name in ("neg", "abs")),
    *((name.upper(), 3, f"{name} pred|BITS") for name in ("and", "or", "xor")),
    *((name.upper(), 2, f"{name} b32|b64") for name in ("brev", "clz", "popc")),
    ("NOT", 2, "not pred|BITS"),
    ("LOP3", 5, "lop3 b32"),
    ("SHL", 3, "shl BITS"),
    ("SHR", 3, "shr BITS|INT"),
    ("SHF", 4, "shf l|r wrap|clamp b32"),
    ("BFE", 4, "bfe [su]32|[su]64"),
    ("BFI", 5, "bfi b32|b64"),
    ("BFIND", 2, "bfind shiftamt? [su]32|[su]64"),
    ("PRMT", 4, "prmt b32"),
    ("DP4A", 4, "dp4a [su]32 [su]32"),
    ("SETP", 3, "setp ORDER|lo|ls|hi|hs BITS|INT"),
    ("CVT", 2, "cvt sat? WHOLE WHOLE"),
    # Without a rounding mode, the assembler would be free to fuse these three.
    *((f"F{name.upper()}", 3, f"{name} ROUND ftz? sat? FLOAT") for name in ("add", "sub", "mul")),
    ("FFMA", 4, "fma ROUND ftz? sat? FLOAT"),
    ("FDIV", 3, "div ROUND ftz? f32|f64"),
    ("FDIV", 3, "div approx|full ftz? f32"),
    *((f"F{name.upper()}", 2, f"{name} ftz? FLOAT") for name in ("neg", "abs")),
    *((f"F{name.upper()}", 3, f"{name} ftz? NaN? FLOAT") for name in ("min", "max")),
    ("FCOPYSIGN", 3, "copysign f32|f64"),
    *((f"F{name.upper()}", 2, f"{name} ROUND ftz? f32|f64") for name in ("rcp", "sqrt")),
    *((f"F{name.upper()}", 2, f"{name} approx ftz f64") for name in ("rcp", "rsqrt")),
    *(
        (f"F{name.upper()}", 2, f"{name} approx ftz? f32")
        for name in ("rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos")
    ),
    ("FSETP", 3, "setp ORDER|(?:ORDER)u|num|nan ftz? f32|f64|b?f16"),
    ("FCVT", 2, "cvt ROUND? ftz? sat? f32|f64|b?f16 f32|f64|b?f16|WHOLE"),
    ("FCVT", 2, "cvt (?:ROUND)i ftz? sat? f32|f64|b?f16|WHOLE f32|f64|b?f16"),
    ("FCVT", 3, "cvt rn|rz b?f16x2 f32"),
    ("LD", 2, "ld volatile? SPACE|param::entry|param::func? ca|cg|cs|lu|cv? nc? v2|v4? ANY"),
    ("ST", 2, "st volatile? global|shared|shared::cta|local|param? wb|cg|cs|wt? v2|v4? ANY"),
    ("ATOM", 3, "atom relaxed? SCOPE? global|shared? ATOMIC|exch noftz? BITS|INT|FLOAT"),
    ("ATOM", 4, "atom relaxed? SCOPE? global|shared? cas BITS"),
    ("ATOM", 2, "red relaxed? SCOPE? global|shared? ATOMIC noftz? BITS|INT|FLOAT"),
    ("CVTA", 2, "cvta to? SPACE u64"),
    ("ISSPACEP", 2, "isspacep SPACE"),
    ("CP_ASYNC", 4, "cp async cg shared|shared::cta global"),
    ("CP_WAIT", 0, "cp async wait_all"),
    ("LDMATRIX", 2, "ldmatrix sync aligned m8n8 x1|x2|x4 trans? shared|shared::cta b16"),
    *(
        ("MMA", 4, f"mma sync aligned {shape} {total} f16 f16 {total}")
        for shape in ("m8n8k4 row|col row|col", "m16n8k8|m16n8k16 row col")
        for total in ("f16", "f32")
    ),
    ("MMA", 4, "mma sync aligned m16n8k16 row col f32 bf16 bf16 f32"),
    ("MMA", 4, "mma sync aligned m16n8k8 row col f32 tf32 tf32 f32"),
    ("SYNCWARP", 1, "bar warp sync"),
    ("SHFL", 5, "shfl sync up|down|bfly|idx b32"),
    ("VOTE", 3, "vote sync all|any|uni pred"),
    ("VOTE", 3, "vote sync ballot b32"),
    ("REDUX", 3, "redux sync add|min|max|and|or|xor [bsu]32"),
    ("BRA", 1, "bra uni?"),
    ("CALL", None, "call uni?"),
    ("RET", 0, "ret uni?"),
    ("EXIT", 0, "exit"),
    ("TRAP", 0, "trap"),
    ("BAR", 1, "bar|barrier cta? sync aligned?"),
    ("BAR", 3, "bar|barrier cta? red popc|and|or aligned? u32|pred"),
    ("ACTIVEMASK", 1, "activemask b32"),
]

# The architectures that have an instruction, by the first pattern that it holds. From sm_80 on,
# ptxas makes other instructions of m8n8k4, and no paper says how those round.
_ARCHITECTURES = {
    "m8n8k4": range(70, 80),
    r"m16n8k16|tf32|cp\.async": range(80, 1000),
    "m16n8k8|ldmatrix": range(75, 1000),
}

_ROUNDINGS = {"rn": "NEAREST", "rz": "TO_ZERO", "rm": "DOWNWARD", "rp": "UPWARD"}
_KINDS = {"b": "UNSIGNED", "u": "UNSIGNED", "s": "SIGNED"}
_FLAG_NAMES = {"addc": "CARRY", "subc": "CARRY", "madc": "CARRY", "full": "APPROX"}
_OUTCOMES = {"<": "LESS", "=": "EQUAL", ">": "GREATER", "?": "UNORDERED"}
_ORDERS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS = {
    **_ORDERS,
    **{f"{name}u": f"{outcomes}?" for name, outcomes in _ORDERS.items()},
    **{"lo": "<", "ls": "<=", "hi": ">", "hs": ">=", "num": "<=>", "nan": "?"},
}


@functools.cache
def _patterns():
    def pattern(word):
        choice = re.sub("|".join(_WORDS), lambda name: _WORDS[name[0]], word.removesuffix("?"))
        return rf"(?:\.(?:{choice})){'?' * word.endswith('?')}"

    return [(op, n, re.compile("".join(map(pattern, text.split())))) for op, n, text in _TABLE]


@functools.cache
def exists(opcode, arch):
    return next(
        (arch in archs for p, archs in _ARCHITECTURES.items() if re.search(p, opcode)), True
    )


def _mma(opcode):
    """Its `count` is k, its `type` the sums' and its `source` the factors'."""
    shape, a_layout, b_layout, total, factor = opcode.split(".")[3:8]
    known, names = enums(), [name.replace("tf32", "f32") for name in (total, factor)]
    types = [(known[name.upper()], int(name[-2:])) for name in names]
    flags = known["FLAG_A_BY_COLUMNS"] * (a_layout == "col")
    flags |= known["FLAG_B_BY_ROWS"] * (b_layout == "row")
    return Form("MMA", 0, 0, 0, *types, flags, int(shape.partition("k")[2]), "f32", 4)


@functools.cache
def form(opcode):
    """What a name such as "fma.rn.f16x2" says."""
    rows = [row for row in _patterns() if row[2].fullmatch(f".{opcode}")]
    if not rows:
        raise PtxError(f"unknown instruction `{opcode}`")
    (op, arity, _), known = rows[0], enums()
    if op == "MMA":
        return _mma(opcode)
    name, *words = (word.partition("::")[0] for word in opcode.split("."))
    how = rounding = space = 0
    flags, count, types, literal = known.get(f"FLAG_{_FLAG_NAMES.get(name)}", 0), 1, [], None
    for word in words:
        if kind := re.fullmatch(r"(b?f|[bsu])(\d+)(x2)?", word):
            literal = kind[1] + kind[2]
            types.append((known[_KINDS.get(kind[1], literal.upper())], int(kind[2])))
            count *= 2 if kind[3] else 1
        elif word == "pred":
            types.append((known["UNSIGNED"], 1))
        elif word in ("v2", "v4", "x1", "x2", "x4"):
            count = int(word[1])
        elif word.removesuffix("i") in _ROUNDINGS:
            rounding = known[_ROUNDINGS[word[:2]]]
            flags |= known["FLAG_INTEGRAL"] * word.endswith("i")
        elif name == "setp" and word in _COMPARISONS:
            how = sum(known[_OUTCOMES[sign]] for sign in _COMPARISONS[word])
        elif re.fullmatch(_WORDS["SPACE"], word):
            space = known[word.upper()]
        else:  # the words that neither list has, such as hints for the cache, change no result
            how = known.get(f"HOW_{word.upper()}", how)
            flags |= known.get(f"FLAG_{_FLAG_NAMES.get(word, word.upper())}", 0)
    first, last = (types[0], types[-1]) if types else [(known["UNSIGNED"], 32)] * 2
    return Form(op, how, rounding, space, first, last, flags, count, literal, arity)
