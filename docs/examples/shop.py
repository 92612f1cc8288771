"""A web shop with one slow query. Run it as: gunicorn shop:app"""

from collections.abc import Callable

import redis

database = redis.Redis(unix_socket_path="redis.sock")


class Basket:
    def price(self) -> bytes:
        database.get("discount")
        database.blpop(["exchange rate"], timeout=1)
        return b"12.50\n"


def app(_request: object, respond: Callable[..., object]) -> list[bytes]:
    respond("200 OK", [])
    return [Basket().price()]
