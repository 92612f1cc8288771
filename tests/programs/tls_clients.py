"""Clients of an HTTPS server, each with a thread, a connection and a path of its own.

Usage: tls_clients.py PORT REQUESTS

Four clients make one request, and then all wait for a line on stdin. After that, those four and
four new ones make REQUESTS each. All requests are equally long, so only their connections tell them
apart. Prints each client's path and local port.
"""

import http.client
import ssl
import sys
import threading

OLD = ["/old/apple", "/old/lemon", "/old/melon", "/old/peach"]
NEW = ["/new/apple", "/new/lemon", "/new/melon", "/new/peach"]


def connect(path: str) -> http.client.HTTPSConnection:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    if path.endswith("peach"):
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    connection = http.client.HTTPSConnection(
        "127.0.0.1", int(sys.argv[1]), context=context
    )
    connection.connect()
    sys.stdout.write(f"{path} {connection.sock.getsockname()[1]}\n")
    return connection


def ask(connection: http.client.HTTPSConnection, path: str) -> None:
    headers = {"Authorization": "Bearer SECRET-header"}
    connection.request("POST", f"{path}?key=SECRET-query", b"SECRET-body", headers)
    reply = connection.getresponse()
    assert reply.status == 200 and b"SECRET-reply" in reply.read()


def work(connection: http.client.HTTPSConnection | None, path: str) -> None:
    connection = connection or connect(path)
    for _ in range(int(sys.argv[2])):
        ask(connection, path)
    connection.close()
    finished.append(path)


finished: list[str] = []
old = {path: connect(path) for path in OLD}
for path, connection in old.items():
    ask(connection, path)
print("ready=1", flush=True)
sys.stdin.readline()
threads = [
    threading.Thread(target=work, args=(old.get(path), path)) for path in OLD + NEW
]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert len(finished) == len(threads)
