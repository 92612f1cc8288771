"""A web application with five planted incidents, behind nginx and before redis and PostgreSQL."""

import fcntl
import os
import threading
import time

import psycopg2
import redis

cache = redis.Redis(port=int(os.environ["REDIS_PORT"]), host="127.0.0.1")
stock, till = threading.Lock(), threading.Lock()


def home():
    cache.get("banner")


def report():
    with psycopg2.connect(
        host=os.getcwd() + "/db", user="shop", dbname="postgres"
    ) as db:
        db.cursor().execute("select count(*) from generate_series(1, %s)", [2_000_000])
    db.close()


def thumbnail():
    deadline = time.thread_time() + 0.5
    while time.thread_time() < deadline:
        sum(range(10_000))


def export():
    with open("export.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def quote():
    cache.blpop("quotes", timeout=0.5)


def buy():
    with stock:
        time.sleep(0.5)
        with till:
            pass


def refund():
    with till:
        time.sleep(0.5)
        with stock:
            pass


def app(environ, start_response):
    globals()[environ["PATH_INFO"][1:]]()
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]
