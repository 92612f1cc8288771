"""Clients, a relay and an upstream on loopback. Every request has a path of its own.

`relay.py COMMAND...` runs the relay `COMMAND UPSTREAM_PORT`, which prints its port. A relay answers
`/pause...` after a sleep, passes any other path on, and also asks for `/poll` from a timer.
`relay.py asyncio PORT` is such a relay, and has the further paths that `relay.py one PATH` asks for.
`relay.py queue` has one thread that serves many clients, and prints the latency of each.
"""

import asyncio
import http.client
import http.server
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

REQUESTS = 200
QUERIES = 60


class Upstream(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        delays = {"small": 0.003, "poll": 0, "queued": 0.05}
        time.sleep(delays.get(self.path.split("/")[1], random.random() / 100))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    def log_message(self, *_):
        pass


def listen(kind):
    kind.request_queue_size = 64
    server = kind(("127.0.0.1", 0), Upstream)
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def get(port, path):
    began = time.monotonic_ns()
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    assert connection.getresponse().status == 200
    connection.close()
    return time.monotonic_ns() - began


async def fetch(port, path):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET {path} HTTP/1.1\r\n\r\n".encode())
    await reader.readuntil(b"\r\n\r\n")
    writer.close()


def crunch():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        sum(range(10_000))


async def relay(upstream):
    async def handle(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        if path.startswith("/pause"):
            await asyncio.sleep(random.random() / 100)
        elif path == "/many":
            for _ in range(QUERIES):
                await fetch(upstream, "/small")
        elif path == "/worker":
            await asyncio.to_thread(crunch)
        else:
            await fetch(upstream, path)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    while True:
        await asyncio.sleep(0.005)
        await fetch(upstream, "/poll")


def drive(command, paths):
    upstream = listen(http.server.ThreadingHTTPServer)
    with subprocess.Popen([*command, str(upstream)], stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())
        print(f"queries={QUERIES}\nrelay={server.pid}", flush=True)
        sys.stdin.readline()
        with ThreadPoolExecutor(3) as clients:
            list(clients.map(lambda path: get(port, path), paths))
        server.kill()


if sys.argv[1] == "asyncio":
    asyncio.run(relay(int(sys.argv[2])))
elif sys.argv[1] == "queue":
    port = listen(http.server.HTTPServer)
    with ThreadPoolExecutor(12) as clients:
        for latency in clients.map(lambda n: get(port, f"/queued/{n}"), range(12)):
            print(f"latency={latency}")
elif sys.argv[1] == "one":
    drive([sys.executable, __file__, "asyncio"], [sys.argv[2]])
else:
    drive(
        sys.argv[1:],
        [f"/{'pause' if n % 4 == 0 else 'pass'}/{n}" for n in range(REQUESTS)],
    )
