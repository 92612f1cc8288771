"""Leaves asyncio tasks waiting in many ways, and prints the await chain of each of all_tasks().

The main task then blocks its loop, by reading the standard input to the end.
"""

import asyncio
import gc
import json
import os
import sys
import threading

kept = []


async def hang(event):
    await event.wait()


async def nested(depth):
    await (nested(depth - 1) if depth else asyncio.sleep(3600))


async def rows():
    yield await asyncio.Queue().get()


async def iterate():
    async for _ in rows():
        pass


class Awaitable:
    def __await__(self):
        yield from nested(0).__await__()


async def await_object():
    await Awaitable()


class Subclass(asyncio.Task):
    pass


async def größe():
    await asyncio.gather(nested(1), nested(1))


def chain(awaited):
    """The frames that lead from a task's coroutine to its future, innermost first."""
    for prefix in ("cr", "gi", "ag"):
        if frame := getattr(awaited, prefix + "_frame", None):
            code = frame.f_code
            name = getattr(code, "co_qualname", code.co_name)
            inner = getattr(
                awaited, "gi_yieldfrom" if prefix == "gi" else prefix + "_await"
            )
            return [*chain(inner), [name, code.co_filename, frame.f_lineno]]
    if type(awaited).__name__ in ("async_generator_asend", "coroutine_wrapper"):
        return chain(gc.get_referents(awaited)[0])
    return []


def show():
    # From 3.14, the class that is written in Python has a list of its own.
    others = getattr(asyncio.tasks, "_py_all_tasks", set)()
    for task in (asyncio.all_tasks() | others) - {asyncio.current_task()}:
        print(json.dumps(chain(task.get_coro())))


async def other_loop(started):
    kept.append(asyncio.create_task(nested(2)))
    await asyncio.sleep(0)
    show()
    started.set()
    threading.Event().wait()


async def main():
    event, started = asyncio.Event(), threading.Event()
    coroutines = [hang(event) for _ in range(300)]
    coroutines += [nested(5), iterate(), await_object(), größe(), asyncio.sleep(0)]
    kept.extend(map(asyncio.create_task, coroutines))
    kept.append(Subclass(nested(3)))
    kept.extend(asyncio.tasks._PyTask(it) for it in (nested(4), asyncio.sleep(0)))
    for _ in range(5):
        await asyncio.sleep(0)
    # The child has a copy of every task, but runs none.
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    kept.append(asyncio.create_task(nested(9)))
    threading.Thread(
        target=asyncio.run, args=[other_loop(started)], daemon=True
    ).start()
    started.wait()
    show()
    print("ready=1", flush=True)
    sys.stdin.read()
    os._exit(0)


asyncio.run(main())
