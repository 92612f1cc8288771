"""A gRPC server, and a client that calls it from several threads over one connection.

With no argument, runs both. `serve` and `call PORT` run one each, and the client then makes a round
of calls for each line on its stdin. The server counts the calls that it has handled.
"""

import collections
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

SECRETS = (("authorization", "Bearer hush"), ("x-key-bin", b"hush"))
OPTIONS = [("grpc.enable_http_proxy", 0)]


def serve() -> None:
    handled: list[str] = []
    has_begun, is_released = threading.Event(), threading.Event()

    def handle(method: str, message: bytes, context: grpc.ServicerContext) -> bytes:
        handled.append(method)
        if method == "Hold":
            has_begun.set()
            is_released.wait()
        elif method == "AwaitHold":
            has_begun.wait()
        elif method == "Release":
            is_released.set()
        elif method.startswith("Miss"):
            context.abort(grpc.StatusCode.NOT_FOUND, "hush")
        return message

    class Handlers(grpc.GenericRpcHandler):
        def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
            method = details.method.rpartition("/")[2]
            return grpc.unary_unary_rpc_method_handler(
                lambda *rest: handle(method, *rest)
            )

    server = grpc.server(ThreadPoolExecutor(4), [Handlers()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"port={port}", flush=True)
    sys.stdin.read()
    server.stop(10).wait()
    for method, count in collections.Counter(handled).items():
        print(f"{method}={count}", file=sys.stderr)


def call(channel: grpc.Channel, method: str) -> None:
    try:
        channel.unary_unary(f"/shop.v1.Stock/{method}")(b"hush", metadata=SECRETS)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.NOT_FOUND:
            raise


def call_all(channel: grpc.Channel, methods: list[str]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda method: call(channel, method), methods))


def call_in_rounds(port: str) -> None:
    with grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel:
        for number, line in enumerate(sys.stdin, 1):
            call_all(channel, line.split() * 10)
            print(f"round{number}=1", flush=True)


def run_both() -> None:
    words = [sys.executable, __file__, "serve"]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        assert server.stdout
        port = server.stdout.readline().strip().removeprefix("port=")
        with grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel:
            held = channel.unary_unary("/shop.v1.Stock/Hold").future(b"")
            call(channel, "AwaitHold")
            call_all(channel, ["Take", "Take", "Miss"] * 100)
            call(channel, "Release")
            held.result()


match sys.argv[1:]:
    case ["serve"]:
        serve()
    case ["call", port]:
        call_in_rounds(port)
    case _:
        run_both()
