"""Both ends of HTTP, Redis, PostgreSQL and an unknown protocol. Every secret holds "hush" or TOKEN.

The server also passes what it reads to a log, a pipe, a file's name and a child's arguments.
"""

import os
import socket
import struct
import subprocess
import sys
import threading
import time

TOKEN = b"6e1f0c9ab47d3528"
FOLDER = os.fsencode(sys.argv[1])
LOG = os.open(FOLDER + b"/log", os.O_WRONLY | os.O_CREAT)
PIPE = os.pipe()


def message(kind, body):
    return kind + struct.pack("!I", len(body) + 4) + body


def sleep():
    time.sleep(0.2)


def leak():
    with open(FOLDER + b"/" + TOKEN + b".html", "wb", buffering=0) as page:
        page.write(b"hush")
    subprocess.run(
        ["true", "hush"], check=True, env={"KEY": "hush", "PATH": os.defpath}
    )


def pause():
    """Lasts until the client's write has been reported as blocked."""
    time.sleep(0.8)


def nothing():
    pass


OK = b"HTTP/1.1 200 OK\r\nSet-Cookie: hush\r\nContent-Length: 4\r\n\r\nhush"
CHUNKED = b"HTTP/1.1 503 hush\r\nTransfer-Encoding: chunked\r\n\r\n4;hush\r\nhush\r\n0\r\nX: hush\r\n\r\n"
READY = message(b"Z", b"I")
UPLOAD = b"hush" * 500_000

# For each connection, its turns: the client's writes, what the server does, and the server's writes.
CONNECTIONS = [
    [
        (
            [b"GET /reset/%s?key=hush HTTP/1.1\r\nCookie: hush\r\n\r\n" % TOKEN],
            leak,
            [OK],
        ),
        (
            [
                b"POST /item/1 HTTP/1.1\r\nAuthorization: hu",
                b"shhush\r\nContent-Length: 4\r\n\r\n",
                b"hush",
            ],
            sleep,
            [OK],
        ),
        (
            [
                b"POST /item/2 HTTP/1.1\r\nX: %s\r\n\r\nGET /last;s=hush HTTP/1.1\r\n\r\n"
                % (b"hush" * 3000)
            ],
            nothing,
            [OK, CHUNKED[:55], CHUNKED[55:]],
        ),
        (
            [
                b"PUT /big HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s"
                % (len(UPLOAD), UPLOAD)
            ],
            pause,
            [OK],
        ),
    ],
    [
        (
            [b"*2\r\n$4\r\nAUTH\r\n$4\r\nhush\r\nGET hush\r\n"],
            nothing,
            [b"+OK\r\n$4\r\nhush\r\n"],
        ),
        ([b"hush\r\n"], nothing, [b"-ERR unknown command 'hush'\r\n"]),
    ],
    [
        (
            [message(b"", b"\0\3\0\0user\0hush\0\0")],
            nothing,
            [message(b"R", b"\0\0\0\3")],
        ),
        ([message(b"p", b"hush\0")], nothing, [message(b"R", b"\0\0\0\0") + READY]),
        (
            [message(b"Q", b"set my.token = hush\0")],
            nothing,
            [message(b"C", b"SET\0") + READY],
        ),
        (
            [
                message(b"P", b"\0select $1, 'hush'\0\0\0")
                + message(b"B", b"\0\0\0\0\0\1\0\0\0\4hush\0\0")
                + message(b"E", b"\0\0\0\0\0")
                + message(b"S", b"")
            ],
            nothing,
            [
                message(b"D", b"\0\1\0\0\0\4hush")
                + message(b"E", b"C22012\0Mhush\0\0")
                + READY
            ],
        ),
    ],
    [([b"\7hush"], nothing, [b"\7hush"])],
]


def receive(end, parts):
    left = sum(map(len, parts))
    while left:
        data = end.recvmsg(min(left, 1 << 18))[0]
        left -= len(data)
        os.write(LOG, data[-32:])
        os.writev(PIPE[1], [data[-16:], data[:16]])
        os.read(PIPE[0], 32)


def serve(end, turns):
    for request, work, reply in turns:
        if work is pause:
            pause()
        receive(end, request)
        if work is not pause:
            work()
        for part in reply:
            end.sendmsg([part[:9], part[9:]])


for turns in CONNECTIONS:
    client, served = socket.socketpair()
    server = threading.Thread(target=serve, args=(served, turns))
    server.start()
    for request, _, reply in turns:
        for part in request:
            client.sendall(part)
        receive(client, reply)
    server.join()
    client.close()
    served.close()
