"""Keeps small objects of several types, while another function makes and drops the same types.

With the argument `tracemalloc`, prints the bytes that tracemalloc charges to each function.
With `wait`, starts only once it has read a line.
"""

import os
import sys

ROUNDS = 1500
kept = [None] * (5 * ROUNDS)


def keeps_tuples(i):
    kept[5 * i] = (kept, None, kept)


def keeps_floats(i):
    kept[5 * i + 1] = i * 0.5


def keeps_lists(i):
    kept[5 * i + 2] = [kept, None]


def keeps_strings(i):
    kept[5 * i + 3] = "x" * (100 + i % 100)


def keeps_dicts(i):
    kept[5 * i + 4] = {"key": kept}


def innocent(i):
    # These go to the free lists, from which the functions above take their objects.
    text = "y" * (100 + i % 100)
    return len([(kept, kept, None), i * 0.25, [kept], {"other": kept}, text])


KEEPERS = [keeps_tuples, keeps_floats, keeps_lists, keeps_strings, keeps_dicts]
functions = [innocent, *KEEPERS]

if "wait" in sys.argv:
    print("ready=1", flush=True)
    sys.stdin.readline()
if "tracemalloc" in sys.argv:
    import tracemalloc

    tracemalloc.start()
    # tracemalloc would charge `innocent` for each table of keys that a kept dict reuses.
    functions = KEEPERS
for number in range(ROUNDS):
    for function in functions:
        function(number)
if "tracemalloc" in sys.argv:
    traces = tracemalloc.take_snapshot().traces
    for function in KEEPERS:
        line = function.__code__.co_firstlineno + 1
        own = [it.size for it in traces if it.traceback[0].lineno == line]
        # The allocator rounds each size up to a multiple of 16.
        total = sum(-(-size // 16) * 16 for size in own)
        print(f"{function.__name__}={total}", flush=True)
os._exit(0)
