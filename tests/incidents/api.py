"""Two FastAPI applications that do what each request's query string says: `app` in coroutines, and
`threaded` in a `def` handler, which FastAPI runs on anyio's threads. See docs/incidents.md."""

import asyncio
import functools
import os
import time

import actions
import asyncpg
from fastapi import FastAPI, Request, Response

app = FastAPI()
threaded = FastAPI()
LEAKED: list[asyncio.Task[None]] = []


class Connection(asyncpg.Connection):
    async def reset(self, *, timeout: float | None = None) -> None:
        """The pool's own statements would belong to no flow, so none is sent."""


@functools.cache
def pool() -> asyncpg.Pool:
    """Awaiting the pool connects it, the first time."""
    return asyncpg.create_pool(
        f"postgres://shop@127.0.0.1:{os.environ['POSTGRES_PORT']}/postgres",
        ssl=False,
        min_size=1,
        max_size=1,
        max_inactive_connection_lifetime=0,
        connection_class=Connection,
    )


async def hold_pool(seconds: float) -> int:
    await pool()
    async with pool().acquire() as connection:
        await connection.execute(f"select pg_sleep({seconds}) as holder")
        return connection.get_server_pid()


async def borrow() -> None:
    await pool()
    async with pool().acquire():
        pass


async def fetch(port: int, target: str) -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET {target} HTTP/1.0\r\n\r\n".encode())
    reply = await reader.read()
    writer.close()
    return reply.partition(b"\r\n\r\n")[2]


async def pause(seconds: float) -> None:
    await asyncio.sleep(seconds)


async def forgotten() -> None:
    await asyncio.Event().wait()


async def leak(seconds: float) -> None:
    LEAKED.append(asyncio.create_task(forgotten()))
    await asyncio.sleep(seconds)


def block(seconds: float) -> None:
    time.sleep(seconds)


def crunch(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(10_000):
            pass


@app.get("/{flow}")
async def handle(request: Request, do: str, ms: int) -> Response:
    if port := request.query_params.get(os.environ["INCIDENT_SERVER"]):
        target = f"{request.url.path}?{request.url.query}"
        return Response(await fetch(int(port), target))
    began, backend = time.monotonic(), 0
    if do == "pause":
        await pause(ms / 1000)
    elif do == "leak":
        await leak(ms / 1000)
    elif do == "block":
        block(ms / 1000)
    elif do == "crunch":
        await asyncio.to_thread(crunch, ms / 1000)
    elif do == "hold_pool":
        backend = await hold_pool(ms / 1000)
    elif do == "borrow":
        await borrow()
    elif do != "nothing":
        return Response(status_code=404)
    micros = int((time.monotonic() - began) * 1e6)
    return Response(f"{micros} 0 {backend or len(LEAKED)}")


@threaded.get("/{flow}")
def handle_on_a_thread(request: Request, flow: str) -> Response:
    return Response(actions.answer(flow, request.url.query))
