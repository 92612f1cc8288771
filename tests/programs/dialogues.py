"""Clients whose requests are known, with their servers or with the port of a real one."""

import ctypes
import fcntl
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time

SLOW = 0.3


def tls(pem):
    """Makes two requests on each of four connections, of which two resume a session."""
    listener = socket.create_server(("127.0.0.1", 0))
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(pem)

    def serve():
        with serving.wrap_socket(listener.accept()[0], server_side=True) as stream:
            while stream.recv(100):
                time.sleep(SLOW / 10)
                stream.send(b"done")
            stream.unwrap()

    requests = 0
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = ssl.create_default_context(cafile=pem)
        context.maximum_version = version
        session = None
        for _ in range(2):
            server = threading.Thread(target=serve)
            server.start()
            plain = socket.create_connection(listener.getsockname())
            with context.wrap_socket(
                plain, server_hostname="shop", session=session
            ) as stream:
                for _ in range(2):
                    stream.send(b"a request")
                    stream.recv(100)
                    requests += 1
                assert stream.session_reused == (session is not None)
                session = stream.session
                stream.unwrap()
            server.join()
    print(f"requests={requests}")


def dns():
    """Looks a name up through the C library, on a socket that is not connected, and over TCP.

    The server answers the query for an IPv6 address first, with an error. This needs a network
    namespace of its own.
    """
    server = socket.socket(type=socket.SOCK_DGRAM)
    set_flags, up = 0x8914, 0x41
    fcntl.ioctl(server, set_flags, struct.pack("16sH22x", b"lo", up))
    server.bind(("127.0.0.1", 53))

    listener = socket.create_server(("127.0.0.1", 53))

    def replies(first, second):
        yield second[:2] + b"\x81\x83" + second[4:]
        time.sleep(SLOW)
        address = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1"
        yield first[:2] + b"\x81\x80\0\1\0\1\0\0\0\0" + first[12:] + address

    def serve():
        for _ in range(2):
            (first, peer), (second, _) = server.recvfrom(512), server.recvfrom(512)
            for reply in replies(first, second):
                server.sendto(reply, peer)
        stream, _ = listener.accept()
        queries = [stream.recv(int.from_bytes(stream.recv(2), "big")) for _ in range(2)]
        for reply in replies(*queries):
            stream.send(len(reply).to_bytes(2, "big") + reply)

    thread = threading.Thread(target=serve)
    thread.start()
    found = ctypes.byref(ctypes.c_void_p())
    name = b"6e1f0c9ab47d3528.shop.test."
    assert ctypes.CDLL(None).getaddrinfo(name, None, None, found) == 0
    client = socket.socket(type=socket.SOCK_DGRAM)
    client.bind(("127.0.0.1", 0))
    for kind in (1, 28):
        query = struct.pack(">6H6s2H", kind, 0x100, 1, 0, 0, 0, b"\4cart", kind, 1)
        client.sendto(query, server.getsockname())
    for _ in range(2):
        client.recvfrom(512)
    use_tcp = {"RES_OPTIONS": "use-vc"}
    subprocess.run(["/usr/bin/getent", "ahosts", "big.test."], env=use_tcp, check=True)
    thread.join()


def redis(path, size):
    """Sends one large command, a transaction that fails, and then a pipeline of eight commands."""
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(path)
    replies = stream.makefile("rb")

    def ask(lines, *commands):
        stream.sendall(
            b"".join(
                b"*%d\r\n" % len(words)
                + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
                for words in map(bytes.split, commands)
            )
        )
        return [replies.readline() for _ in range(lines)]

    ask(1, b"SET key " + b"v" * 100_000 + b" EX 99")
    ask(1, b"PING")
    assert ask(4, b"MULTI", b"LPUSH key a", b"EXEC")[3].startswith(b"-WRONGTYPE")
    ask(8, *[b"SET key " + b"v" * int(size)] * 8)


globals()[sys.argv[1]](*sys.argv[2:])
