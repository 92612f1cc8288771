"""Does one thing at the bottom of a known chain of calls. Before each marked call, which is an
access of /absent/MARK, it prints that mark with its stack, as Python itself sees it."""

import asyncio
import ctypes
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any


def mark(name: str) -> str:
    """Returns the path to access, on the caller's present line."""
    frames = []
    frame: Any = sys._getframe(1)
    while frame:
        code = frame.f_code
        symbol = getattr(code, "co_qualname", code.co_name)
        frames.append([symbol, code.co_filename, frame.f_lineno])
        frame = frame.f_back
    path = f"/absent/{name}"
    print(json.dumps([path, frames]), flush=True)
    return path


class Basket:
    def __init__(self) -> None:
        os.access(mark("constructor"), 0)

    def price(self) -> None:
        for _ in self.items():
            pass

    def items(self) -> Iterator[bool]:
        yield os.access(mark("generator"), 0)


def größe_价() -> None:
    os.access(mark("unicode"), 0)


async def fetch() -> None:
    await asyncio.sleep(0)
    os.access(mark("coroutine"), 0)


def compare(_left: int, _right: int) -> int:
    return int(os.access(mark("callback"), 0))


def through_c() -> None:
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, kind(compare))


def descend(depth: int) -> bool:
    return descend(depth - 1) if depth else os.access(mark("deep"), 0)


def made_and_freed() -> None:
    """Each function's code object reuses the memory of the previous one."""
    for turn in range(10, 40):
        source = (
            "\n" * (turn % 2) + f"def f{turn // 4}(): os.access(mark('made{turn}'), 0)"
        )
        scope = {"os": os, "mark": mark}
        exec(compile(f"{source}\nf{turn // 4}()", f"<made {turn}>", "exec"), scope)  # noqa: S102
        scope.clear()


def calls() -> None:
    for _ in range(100):
        # From 3.13, a class that is called often is called through a stub.
        basket = Basket()
    basket.price()
    größe_价()
    asyncio.run(fetch())
    through_c()
    descend(40)
    made_and_freed()
    thread = threading.Thread(target=lambda: os.access(mark("thread"), 0))
    thread.start()
    thread.join()
    if os.fork() == 0:
        os._exit(os.access(mark("child"), 0))
    os.wait()


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(10_000):
            pass


def heavy() -> None:
    spin(0.75)


def light() -> None:
    spin(0.25)


def burn() -> None:
    heavy()
    light()


def wait_for_lock(lock: threading.Lock) -> None:
    lock.acquire(bool(mark("lock")))


def stuck() -> None:
    lock = threading.Lock()
    lock.acquire()
    threading.Thread(target=wait_for_lock, args=[lock], daemon=True).start()
    sys.stdin.read()


MODES: dict[str, Callable[[], None]] = {"calls": calls, "burn": burn, "stuck": stuck}
MODES[sys.argv[1]]()
