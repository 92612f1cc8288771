"""A pool with no work, beside two threads that take two locks in opposite order."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

both = threading.Barrier(3)
first, second = threading.Lock(), threading.Lock()


def pay():
    with first:
        both.wait()
        second.acquire()


def refund():
    with second:
        both.wait()
        first.acquire()


pool = ThreadPoolExecutor(8)
all_started = threading.Barrier(8)
list(pool.map(lambda _: all_started.wait(), range(8)))
for job in pay, refund:
    threading.Thread(target=job, daemon=True).start()
both.wait()
print(f"pool={len(pool._threads)}", flush=True)
sys.stdin.read()
