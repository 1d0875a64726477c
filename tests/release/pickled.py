"""What the stored pickles name. A tuned kernel knows its line numbers, so add only at the end."""

import simdfrag as sf


@sf.kernel
def magnitude(x, y):
    return sf.sqrt(x * x + y * y)


@sf.kernel
def square(x):
    return x * x


@sf.kernel
def branching(x):
    return x if x else -x


@sf.program(bounds_check=False)
def negate_rows(x, out):
    out.store((sf.program_id(0), 0), -x.load((sf.program_id(0), 0), 4))


def scale(x, *, factor=2):
    return x * factor
