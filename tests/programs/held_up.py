"""An asyncio server whose handlers wait for a semaphore and a timer. It is its own client.

Each handler prints its name and the address of its task. One task has a name that must stay private,
and another is always ready to run.
"""

import asyncio
import time

WAIT = 3


async def borrow() -> None:
    semaphore = asyncio.Semaphore(0)
    asyncio.get_running_loop().call_later(WAIT, semaphore.release)
    await semaphore.acquire()


async def pause() -> None:
    await asyncio.sleep(WAIT)


async def spin() -> None:
    while True:
        time.sleep(0.005)  # noqa: ASYNC251
        await asyncio.sleep(0)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    name = (await reader.readuntil(b"\r\n\r\n")).split()[1][1:].decode()
    task = asyncio.current_task()
    assert task
    if name == "borrow":
        task.set_name("swordfish")
    print(f"{name}={id(task)}", flush=True)
    await {"borrow": borrow, "pause": pause}[name]()
    writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")


async def ask(port: int, name: str) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET /{name} HTTP/1.1\r\nHost: app\r\n\r\n".encode())
    await reader.readline()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    spinner = asyncio.create_task(spin())
    await asyncio.gather(ask(port, "borrow"), ask(port, "pause"))
    spinner.cancel()


asyncio.run(main())
