"""A threaded web server and its clients: many fast requests, and one slow one.

It is also refused by a port, and copies the file that it is given.
Each request and that file hold a secret.
"""

import http.client
import http.server
import os
import socket
import sys
import threading
import time

CLIENTS = 3
EACH = 10


def wait_for_stock():
    time.sleep(0.4)


class Shop(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/slow":
            print(f"slow_tid={threading.get_native_id()}", flush=True)
            wait_for_stock()
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def ask(path, times):
    connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
    for _ in range(times):
        connection.request("GET", path, headers={"Cookie": "hunter2"})
        assert connection.getresponse().read() == b""


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Shop)
threading.Thread(target=server.serve_forever, daemon=True).start()
work = [("/fast", EACH)] * CLIENTS + [("/slow", 1)]
clients = [threading.Thread(target=ask, args=args) for args in work]
for client in clients:
    client.start()
for client in clients:
    client.join()

with socket.socket() as closed, socket.socket() as refused:
    closed.bind(("127.0.0.1", 0))
    assert refused.connect_ex(closed.getsockname()) != 0
    print(f"closed={closed.getsockname()[1]}")

with open(sys.argv[1], "rb") as source, open("copy", "wb", buffering=0) as copy:
    written = copy.write(source.read())
    written += os.sendfile(copy.fileno(), source.fileno(), 0, 100)
print(f"port={server.server_port}\nfast={CLIENTS * EACH}\nwritten={written}")
