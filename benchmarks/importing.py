"""Times `import simdfrag` beside importing its dependencies, each in new processes."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile

ROUNDS = 15
IMPORTS = {
    "simdfrag": "simdfrag",
    "NumPy and ml_dtypes": "numpy, ml_dtypes",
    "all its dependencies": "numpy, ml_dtypes, cffi, platformdirs, rich",
}
SCRIPT = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"


def main() -> None:
    best = dict.fromkeys(IMPORTS, float("inf"))
    with tempfile.TemporaryDirectory() as folder:  # for bytecode, which an install also has
        variables = {**os.environ, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(ROUNDS):
            for name, modules in IMPORTS.items():
                command = [sys.executable, "-c", SCRIPT.format(modules)]
                seconds = float(subprocess.check_output(command, env=variables))
                best[name] = min(best[name], seconds)
    for name, seconds in best.items():
        ratio = best["simdfrag"] / seconds
        print(f"{name:<22}{seconds * 1e3:6.0f} ms; simdfrag takes {ratio:.2f} times that")


if __name__ == "__main__":
    main()
