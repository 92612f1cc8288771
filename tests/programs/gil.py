"""One thread keeps Python's global lock busy, while another needs it after each short sleep. With
`stuck`, the first is in a regular expression, which never lets go of the lock."""

import os
import re
import sys
import threading
import time


def fact(name, value):
    os.write(1, f"{name}={value}\n".encode())


def hog():
    fact("hog", threading.get_native_id())
    sys.stdin.readline()
    if sys.argv[1] == "stuck":
        fact("stuck", 1)
        re.match("(a+)+$", "a" * 60 + "b")
    while True:
        pass


def napper():
    fact("napper", threading.get_native_id())
    while True:
        time.sleep(0.001)


def bystander():
    fact("bystander", threading.get_native_id())
    threading.Event().wait(3600)


for function in hog, napper, bystander:
    threading.Thread(target=function).start()
