// Runs operations.hpp from standard input to standard output, for each case of the macro CASES.
#include "operations.hpp"

#include <stdio.h>
#include <stdlib.h>

template <class T, int N, int Count> static void run() {
    static Operands<T, N> in[Count];
    static Results<T, N> out[Count];
    static float dots[Count][2];
    if (fread(in, sizeof in, 1, stdin) != 1) exit(1);
    for (int i = 0; i < Count; i++) operate(in[i], out[i], dots[i]);
    fwrite(out, sizeof out, 1, stdout);
    fwrite(dots, sizeof dots, 1, stdout);
}

int main() {
    putchar(simdfrag::detail::primitives::Wide::lanes);
    CASES
}
