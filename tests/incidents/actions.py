"""A WSGI application that does what each request's query string says. docs/incidents.md describes
the query and the reply. The scorer knows each action's function by name."""

import fcntl
import functools
import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

POOL = threading.Semaphore(1)


@functools.cache
def database(_flow: str) -> Any:
    """Each flow has a connection, and so a PostgreSQL backend, of its own."""
    import psycopg2

    port = os.environ["POSTGRES_PORT"]
    connection = psycopg2.connect(
        host="127.0.0.1", port=port, user="shop", dbname="postgres", sslmode="disable"
    )
    connection.autocommit = True
    connection.cursor().execute("create table if not exists stock as select 1 as n")
    return connection


@functools.cache
def mariadb(_flow: str) -> tuple[Any, int]:
    """A cursor, and the id of the server's thread for its connection."""
    import pymysql

    port = int(os.environ["MARIADB_PORT"])
    cursor = pymysql.connect(host="127.0.0.1", port=port, user="shop").cursor()
    cursor.execute(
        "select tid from information_schema.processlist where id = connection_id()"
    )
    return cursor, cursor.fetchone()[0]


@functools.cache
def cache(_flow: str) -> Any:
    import redis

    return redis.Redis("127.0.0.1", int(os.environ["REDIS_PORT"]))


def fetch(port: int, target: str) -> bytes:
    with socket.create_connection(("127.0.0.1", port)) as upstream:
        upstream.sendall(f"GET {target} HTTP/1.0\r\n\r\n".encode())
        reply = b""
        while data := upstream.recv(4096):
            reply += data
    return reply.partition(b"\r\n\r\n")[2]


def nothing(_flow: str, _seconds: float) -> None:
    pass


def pause(_flow: str, seconds: float) -> None:
    time.sleep(seconds)


def crunch(_flow: str, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(10_000):
            pass


def hold_gil(_flow: str, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(10_000):
            pass


def nap(_flow: str, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.0002)


def query(flow: str, seconds: float) -> int:
    database(flow).cursor().execute(f"select pg_sleep({seconds}) as {flow}")
    return database(flow).get_backend_pid()


def query_each(flow: str, seconds: float) -> int:
    for _ in range(round(seconds * 400)):
        database(flow).cursor().execute(f"select pg_sleep(0.002) as {flow}")
    return database(flow).get_backend_pid()


def query_mariadb(flow: str, seconds: float) -> int:
    cursor, thread = mariadb(flow)
    cursor.execute(f"select sleep({seconds}) as {flow}")
    return thread


def hold_row(flow: str, seconds: float) -> int:
    locked = "(select n from stock for update) as locked"
    database(flow).cursor().execute(
        f"select pg_sleep({seconds}) as {flow} from {locked}"
    )
    return database(flow).get_backend_pid()


def update_row(flow: str, _seconds: float) -> int:
    database(flow).cursor().execute(f"update stock set n = n + 1 returning n as {flow}")
    return database(flow).get_backend_pid()


def hold_pool(flow: str, seconds: float) -> int:
    with POOL:
        database(flow).cursor().execute(f"select pg_sleep({seconds}) as {flow}")
    return database(flow).get_backend_pid()


def borrow(_flow: str, _seconds: float) -> None:
    with POOL:
        pass


def pop(flow: str, seconds: float) -> None:
    """rtrace shows only a Redis command's name, so each flow has a command of its own."""
    if flow == "healthy":
        cache(flow).ping()
    else:
        command = "BLPOP" if flow == "planted" else "BRPOP"
        cache(flow).execute_command(command, "empty", seconds)


def hold_file(_flow: str, seconds: float) -> None:
    with open("export.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        time.sleep(seconds)


def lock_file(_flow: str, _seconds: float) -> None:
    with open("export.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def resolve(_flow: str, seconds: float) -> None:
    socket.gethostbyname(f"{round(seconds * 1000)}.payments.test.")


def take_lock(_flow: str, seconds: float) -> None:
    lock = threading.Lock()
    lock.acquire()
    lock.acquire(timeout=seconds)


def answer(flow: str, query_string: str) -> bytes:
    arguments = dict(parse_qsl(query_string))
    if port := arguments.get(os.environ["INCIDENT_SERVER"]):
        return fetch(int(port), f"/{flow}?{query_string}")
    began = time.monotonic()
    backend = globals()[arguments["do"]](flow, int(arguments["ms"]) / 1000)
    micros = int((time.monotonic() - began) * 1e6)
    return f"{micros} {threading.get_native_id()} {backend or 0}".encode()


def app(environ: dict[str, Any], start_response: Callable[..., Any]) -> list[bytes]:
    body = answer(environ["PATH_INFO"][1:], environ["QUERY_STRING"])
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


def serve() -> None:
    """Serves the planted request on this thread, and each other request on a new one."""
    from socketserver import ThreadingMixIn
    from wsgiref.simple_server import WSGIServer, make_server

    planted: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()

    class Server(ThreadingMixIn, WSGIServer):
        def process_request(self, request: Any, client_address: Any) -> None:
            if b"/planted" in request.recv(64, socket.MSG_PEEK):
                planted.put((request, client_address))
            else:
                super().process_request(request, client_address)

    server = make_server("127.0.0.1", int(os.environ["PORT"]), app, Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        server.process_request_thread(*planted.get())
