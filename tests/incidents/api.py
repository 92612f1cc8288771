"""A FastAPI application that does what each request's query string says. See docs/incidents.md."""

import asyncio
import os
import time

from fastapi import FastAPI, Request, Response

app = FastAPI()
LEAKED: list[asyncio.Task[None]] = []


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
    began = time.monotonic()
    if do == "pause":
        await pause(ms / 1000)
    elif do == "leak":
        await leak(ms / 1000)
    elif do == "block":
        block(ms / 1000)
    elif do == "crunch":
        await asyncio.to_thread(crunch, ms / 1000)
    elif do != "nothing":
        return Response(status_code=404)
    return Response(f"{int((time.monotonic() - began) * 1e6)} 0 {len(LEAKED)}")
