"""Builds the cffi extension: csrc/runtime, csrc/python and the built-in ops for each target.

The built-in ops are traced and turned into C by the package itself, which is why NumPy, cffi and
ml_dtypes are build requirements.
"""

from __future__ import annotations

import gc
import itertools
import json
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
import numpy as np
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from simdfrag.api import builtins
from simdfrag.backends.cpu import loader
from simdfrag.codegen.cpu import c
from simdfrag.runtime import cache, compiler, sources
from simdfrag.targets import CPU_TARGETS, TargetSpec, built_for, general, with_pairs

MODULE = "simdfrag._native"
OBJECTS = ROOT / "build" / "objects"  # named by content, so a rebuild compiles only what changed
WARNINGS = ["-Wall", "-Wextra", *["-Werror"] * (os.environ.get("SIMDFRAG_WERROR") == "1")]
BUILTINS = os.environ.get("SIMDFRAG_BUILTINS")
SOLE_TARGET = CPU_TARGETS.get(BUILTINS or "")  # scalar stays beside it, with no built-in ops
PLAIN = [*compiler.FLAGS, "-pthread"]
UNIT_SIZE = 700_000  # characters of C in one compiler run, each of which reads the headers anew

Unit = tuple[str, list[str]]  # source text and flags


def runs_here(command: list[str], target: TargetSpec) -> bool:
    """Asks what the extension will ask."""
    test = f'int main(void) {{ return !sf_cpu_supports("{target.name}"); }}'
    with tempfile.TemporaryDirectory(dir=OBJECTS) as folder:
        probe = Path(folder, "probe")
        compiler.run(command, f'#include "runtime/system.c"\n{test}\n', probe, [*PLAIN, "-ldl"])
        return not subprocess.call([probe])


def chosen_targets(command: list[str]) -> list[TargetSpec]:
    """Each adds about as much to the time of a build, so an optional one has to be of use."""
    targets = built_for(platform.machine())
    if SOLE_TARGET:
        if SOLE_TARGET not in targets:
            raise SystemExit(f"SIMDFRAG_BUILTINS is {BUILTINS}, which needs {SOLE_TARGET.needs}")
        return [with_pairs(target) for target in targets if target in (SOLE_TARGET, targets[-1])]
    return [
        with_pairs(target)
        for target in targets
        if BUILTINS == "all" or not target.optional or runs_here(command, target)
    ]


def builtin_units(targets: list[TargetSpec]) -> Iterator[Unit]:
    """The C of the built-in functions, as it is generated, and last the table of them."""
    symbols: dict[str, str] = {}
    abridged = [] if BUILTINS == "all" else targets[1:]  # which this CPU will not choose
    for target in targets:
        wanted = target.name == BUILTINS if SOLE_TARGET else BUILTINS != "0"
        scheduled = general(target) if target in abridged else target
        # Two steps below this CPU, a target is a last resort, and -Og takes half the time.
        options = [*compiler.flags(target), *["-Og"] * (target in abridged[1:])]
        text = ""
        for function in builtins.functions(scheduled) if wanted else []:
            if (symbol := loader.builtin_symbol(function, target)) not in symbols:
                source = c.generate(function, target, symbol)
                text += source.text
                symbols[symbol] = loader.summary(source)
            if len(text) > UNIT_SIZE:
                yield c.prelude(target) + text, options
                text = ""
        if text:
            yield c.prelude(target) + text, options
    yield index_source(symbols, targets, abridged), PLAIN


def index_source(
    symbols: dict[str, str], targets: list[TargetSpec], abridged: list[TargetSpec]
) -> str:
    """The table that finds a built-in by name, and the stamps that catch a stale build."""
    names, abridged_names = (" ".join(t.name for t in some) for some in (targets, abridged))
    declarations = "".join(f"void {symbol}(void);\n" for symbol in symbols)
    rows = "".join(
        f'    {{"{symbol}", {json.dumps(symbols[symbol])}, {symbol}}},\n'
        for symbol in sorted(symbols)
    )
    return f"""#include <stdlib.h>
#include <string.h>
{declarations}
static const struct entry {{ const char *name, *summary; void (*code)(void); }} entries[] = {{
{rows}}};

static int compare(const void *name, const void *entry) {{
    return strcmp(name, ((const struct entry *)entry)->name);
}}

void *sf_builtin(const char *name, const char **summary) {{
    const struct entry *found = bsearch(name, entries, {len(symbols)}, sizeof *entries, compare);
    if (found) *summary = found->summary;
    return found ? (void *)found->code : NULL;
}}

const char *sf_built_targets(void) {{ return "{names}"; }}
const char *sf_abridged_targets(void) {{ return "{abridged_names}"; }}
const char *sf_runtime_stamp(void) {{ return "{sources.runtime_stamp()}"; }}
const char *sf_generator_stamp(void) {{ return "{sources.generator_stamp()}"; }}
"""


def runtime_units() -> Iterator[Unit]:
    """The hand-written C. csrc/python is a second module, on the C APIs of Python and NumPy."""
    for path in sorted(sources.CSRC.glob("runtime/*.c")):
        yield f'#include "runtime/{path.name}" /* {sources.runtime_stamp()} */\n', PLAIN
    folders = [*map(sysconfig.get_path, ("include", "platinclude")), np.get_include()]
    versions = f"{sources.runtime_stamp()} {platform.python_version()} {np.__version__}"
    # The assertions in Python's headers would put this machine's paths in the binary.
    options = [*PLAIN, "-DNDEBUG", "-fno-strict-aliasing", *(f"-isystem{path}" for path in folders)]
    yield f'#include "python/calls.c" /* {versions} */\n', options


def compile_unit(command: list[str], unit: Unit) -> Path:
    text, options = unit[0], [*unit[1], *WARNINGS, "-fvisibility=hidden", "-c"]
    key = cache.key(text, sources.header_stamp(), compiler.identity(command), *options)
    path = OBJECTS / f"{key}.o"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        sys.stderr.write(compiler.run(command, text, draft, options))
        draft.replace(path)
    return path


class BuildExtension(build_ext):
    def run(self) -> None:
        command = compiler.find()
        if command is None:
            raise SystemExit("simdfrag needs GCC or Clang to build; see docs/guide/building.md")
        self.command = command
        os.environ["CC"] = shlex.join(command)  # or setuptools takes the one that built Python
        super().run()

    def build_extension(self, ext: Extension) -> None:
        OBJECTS.mkdir(parents=True, exist_ok=True)
        gc.set_threshold(100_000)  # traces live to the end, and looking them over is slow
        units = itertools.chain(runtime_units(), builtin_units(chosen_targets(self.command)))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda unit: compile_unit(self.command, unit), units))
        for unused in set(OBJECTS.glob("*.o")) - set(objects):
            unused.unlink()

        declarations = (sources.CSRC / "runtime" / "runtime.h").read_text()
        ffi = cffi.FFI()
        ffi.cdef(declarations)
        ffi.set_source(MODULE, f"#include <stdint.h>\n{declarations}")
        glue = Path(self.build_temp) / "_native.c"
        glue.parent.mkdir(parents=True, exist_ok=True)
        ffi.emit_c_code(str(glue))
        ext.sources, ext.extra_objects = [str(glue)], [str(path) for path in objects]
        # Python's own link flags may name its library folder, which the extension has no use for.
        linker = [word for word in self.compiler.linker_so if not word.startswith("-Wl,-rpath")]
        self.compiler.set_executables(linker_so=linker)
        self.force = True
        super().build_extension(ext)


setup(
    ext_modules=[
        Extension(
            MODULE,
            sources=[],
            libraries=["m", *["dl"] * (sys.platform == "linux")],
            extra_compile_args=[*WARNINGS, "-g0"],  # debug information holds paths
            extra_link_args=["-pthread"],
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
