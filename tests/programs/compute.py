"""compute.py ROUNDS: a fixed amount of arithmetic, some twenty frames deep."""

import sys
import time


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


start = time.monotonic_ns()
for _ in range(int(sys.argv[1])):
    fibonacci(20)
print(f"nanos={time.monotonic_ns() - start}")
