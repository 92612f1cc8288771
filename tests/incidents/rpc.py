"""A gRPC service with a method for each flow. A request's message is a query string, and the reply's
is the three numbers. See docs/incidents.md."""

import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import actions
import grpc


def call(flow: str, message: bytes, _context: grpc.ServicerContext) -> bytes:
    """The third number is the id of grpcio's thread that read the request and handed it over."""
    reader = next(it for it in threading.enumerate() if it.name.endswith("(_serve)"))
    micros, worker, _ = actions.answer(flow, message.decode()).split()
    return b"%s %s %d" % (micros, worker, reader.native_id)


methods = {
    flow: grpc.unary_unary_rpc_method_handler(functools.partial(call, flow))
    for flow in ("planted", "unrelated", "healthy")
}
service = grpc.method_handlers_generic_handler("incident.Shop", methods)
server = grpc.server(ThreadPoolExecutor(6), [service])
server.add_insecure_port(f"127.0.0.1:{os.environ['PORT']}")
server.start()
server.wait_for_termination()
