"""Makes syscalls from two Python interpreters in one process.

Each call looks for a file named after the functions on its stack, outermost first.

`sub`: the second interpreter is a sub-interpreter.
`copy LIBRARY`: it is another copy of CPython, loaded from LIBRARY.
"""

import ctypes
import os
import sys
import threading
import time

GUEST = """
import os
def guest():
    os.access("/absent/{}guest", 0)
guest()
"""


def alone():
    os.access("/absent/alone", 0)


def beside():
    thread = threading.Thread(target=alone)
    thread.start()
    thread.join()


def host(run):
    run(GUEST.format("host/"))


def sub_interpreter():
    try:
        import _interpreters as interpreters
    except ImportError:
        import _xxsubinterpreters as interpreters
    made = interpreters.create()
    return lambda code, made=made: interpreters.run_string(made, code)


def copy(path):
    library = ctypes.CDLL(path, os.RTLD_DEEPBIND)
    library.Py_InitializeEx(0)
    # rtrace learns of a library a moment after it is mapped.
    time.sleep(0.2)
    return lambda code: library.PyRun_SimpleString(code.encode())


runner = sub_interpreter() if sys.argv[1] == "sub" else copy(sys.argv[2])
alone()
for _ in range(3):
    host(runner)
    alone()
beside()
os._exit(0)
