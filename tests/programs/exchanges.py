"""A server and its clients on loopback, in one process."""

import asyncio
import itertools
import socket
import ssl
import sys
import threading
import time


def connected():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        return listener.accept()[0], client


def reply(request):
    return b"HTTP/1.1 %s X\r\nContent-Length: 0\r\n\r\n" % request.split()[1][1:]


def tls():
    served, client = connected()
    _collector, log = connected()
    slow = 3

    def serve():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[2])
        with context.wrap_socket(served, server_side=True) as stream:
            while stream.recv(100):
                log.send(b"a line\n")
                time.sleep(0.2)
                stream.send(b"done")

    threading.Thread(target=serve).start()
    context = ssl.create_default_context(cafile=sys.argv[2])
    with context.wrap_socket(client, server_hostname="shop") as stream:
        for _ in range(slow):
            time.sleep(0.05)
            stream.send(b"GET / HTTP/1.1\r\n\r\n")
            stream.recv(100)
    print(f"slow={slow}")


def loop():
    pairs = [connected() for _ in range(3)]
    print(f"connected={len(pairs)}", flush=True)
    input()

    async def serve(served):
        served.setblocking(False)
        request = await asyncio.get_running_loop().sock_recv(served, 100)
        await asyncio.sleep(int(request.split()[1][1:]) / 1000)
        served.send(reply(request))

    async def serve_all():
        await asyncio.gather(*(serve(served) for served, _ in pairs))

    for milliseconds, (_, client) in zip((400, 200, 300), pairs):
        client.send(b"GET /%d HTTP/1.1\r\n\r\n" % milliseconds)
    asyncio.run(serve_all())


def flood():
    served, client = connected()
    print("connected=1", flush=True)
    input()
    for count in itertools.count():
        client.send(b"GET /%d HTTP/1.1\r\n\r\n" % (400 + count % 97))
        served.send(reply(served.recv(100)))
        client.recv(100)
        if count % 100 == 0:
            print(count, flush=True)
            time.sleep(0.03)


globals()[sys.argv[1]]()
