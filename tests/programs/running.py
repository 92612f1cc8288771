"""Makes syscalls, sleeps and computes in asyncio tasks, on two threads.

A syscall is marked with a path that has the name of its task, and of the task that directly awaits it.
"""

import asyncio
import itertools
import os
import sys
import threading
import time


def mark(name=None, waiter=""):
    os.access(f"/absent/{name or asyncio.current_task().get_name()}/{waiter}", 0)


def outside():
    yield mark("none")


async def step(waiter=""):
    await asyncio.sleep(0)
    mark(waiter=waiter)


async def silent(name):
    """From 3.12 a task has only a number until its name is asked for."""
    mark(name)


async def spin():
    print(f"spin={asyncio.current_task().get_name()[5:]}")
    for _ in itertools.takewhile(lambda _: time.thread_time() < 0.4, itertools.count()):
        pass


async def nap():
    print(f"nap={asyncio.current_task().get_name()[5:]}")
    for _ in range(5):
        time.sleep(0.005)  # noqa: ASYNC251


async def many():
    # Each task reuses the memory of the one before.
    for _ in range(50):
        await asyncio.create_task(step(asyncio.current_task().get_name()))


async def main():
    mark()
    second = asyncio.create_task(silent("Task-2"))
    await asyncio.sleep(0)
    await second
    asyncio.get_running_loop().call_soon(lambda: list(outside()))
    await asyncio.create_task(step("Task-1"), name="worker 7")
    if os.fork() == 0:
        mark("none")
        os._exit(0)
    os.wait()  # noqa: ASYNC222
    other = threading.Thread(target=asyncio.run, args=[many()])
    other.start()
    await asyncio.to_thread(lambda: list(outside()))
    await many()
    other.join()
    if sys.version_info >= (3, 12):
        await asyncio.eager_task_factory(asyncio.get_running_loop(), eager())
    await asyncio.gather(spin(), nap())


async def eager():
    mark()


list(outside())
asyncio.run(main())
