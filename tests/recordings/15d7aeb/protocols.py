"""A client and a forked server exchange HTTP, Redis and PostgreSQL messages over TCP."""

import os
import socket
import struct
import time


def message(kind, body):
    return kind + struct.pack("!I", len(body) + 4) + body


READY = message(b"Z", b"I")
CONNECTIONS = [
    [
        (b"GET /item/1 HTTP/1.1\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n"),
        (
            b"POST /item/2 HTTP/1.1\r\nContent-Length: 4\r\n\r\npear",
            b"HTTP/1.1 503 Busy\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n",
        ),
    ],
    [
        (b"*2\r\n$3\r\nGET\r\n$4\r\npear\r\n", b"$1\r\n7\r\n"),
        (b"*2\r\n$4\r\nINCR\r\n$5\r\nlemon\r\n", b"-ERR not an integer\r\n"),
    ],
    [
        (message(b"", b"\0\3\0\0user\0shop\0\0"), message(b"R", b"\0\0\0\0") + READY),
        (
            message(b"Q", b"select price from fruit where id = 7\0"),
            message(b"C", b"SELECT 1\0") + READY,
        ),
        (
            message(b"P", b"\0select 1 / $1\0\0\0")
            + message(b"B", b"\0\0\0\0\0\1\0\0\0\0010\0\0")
            + message(b"E", b"\0\0\0\0\0")
            + message(b"S", b""),
            message(b"E", b"C22012\0Mdivision by zero\0\0") + READY,
        ),
    ],
]

listener = socket.create_server(("127.0.0.1", 0))
server = os.fork()
if server == 0:
    for turns in CONNECTIONS:
        with listener.accept()[0] as served:
            for request, reply in turns:
                served.recv(len(request), socket.MSG_WAITALL)
                time.sleep(0.05)
                served.sendall(reply)
    os._exit(0)
for turns in CONNECTIONS:
    with socket.socket() as client:
        client.connect(listener.getsockname())
        for request, reply in turns:
            client.sendall(request)
            client.recv(len(reply), socket.MSG_WAITALL)
os.wait()
print(f"pid={os.getpid()}\nserver={server}")
