"""An HTTPS server that answers each request with a GET of the same path from an HTTPS upstream.

Usage: tls_proxy.py threads|asyncio UPSTREAM_PORT, in a folder that has cert.pem and key.pem.

With threads, OpenSSL uses the sockets itself. With asyncio, it works on memory.
"""

import asyncio
import http.client
import http.server
import ssl
import sys

UPSTREAM = int(sys.argv[2])
serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
serving.load_cert_chain("cert.pem", "key.pem")
asking = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
asking.check_hostname = False
asking.verify_mode = ssl.CERT_NONE


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        upstream = http.client.HTTPSConnection("127.0.0.1", UPSTREAM, context=asking)
        upstream.request("GET", self.path)
        body = upstream.getresponse().read()
        upstream.close()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = head.split(b"Content-Length: ")[1].split()[0]
    return head, await reader.readexactly(int(length))


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    replies, upstream = await asyncio.open_connection("127.0.0.1", UPSTREAM, ssl=asking)
    try:
        while True:
            head, _ = await read_message(reader)
            upstream.write(
                b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n" % head.split()[1]
            )
            _, body = await read_message(replies)
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        upstream.close()
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=serving)
    print(f"port={server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if sys.argv[1] == "asyncio":
    asyncio.run(main())
else:
    threaded = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threaded.socket = serving.wrap_socket(threaded.socket, server_side=True)
    print(f"port={threaded.server_port}", flush=True)
    threaded.serve_forever()
