"""toucher.py MODE FOLDER [SEED]: uses files and sockets in known ways, for the tests of --touched."""

import contextlib
import mmap
import os
import random
import shutil
import socket
import sys
import threading


def put(path: str, text: str, mode: str = "w") -> None:
    with open(path, mode) as file:
        file.write(text)


def shuffle(seed: int) -> None:
    """Makes random changes under the working directory. Many of them fail, which is fine."""
    chance = random.Random(seed)

    def pick() -> str:
        return "/".join(chance.choices("abcd", k=chance.randint(1, 3)))

    def read(path: str) -> None:
        with open(path) as file:
            file.read()

    steps = [
        lambda: put(pick(), f"{chance.random()}", chance.choice("wax")),
        lambda: put(pick(), f"{chance.random()}", chance.choice("wax")),
        lambda: read(pick()),
        lambda: os.stat(pick()),
        lambda: os.mkdir(pick()),
        lambda: os.rmdir(pick()),
        lambda: os.unlink(pick()),
        lambda: os.rename(pick(), pick()),
        lambda: os.rename(pick(), pick()),
        lambda: os.truncate(pick(), 3),
        lambda: shutil.rmtree(pick()) if chance.random() < 0.3 else None,
    ]
    for _ in range(60):
        with contextlib.suppress(OSError):
            chance.choice(steps)()


def many(first_seed: int) -> None:
    for index, folder in enumerate(sorted(os.listdir())):
        os.chdir(folder)
        shuffle(first_seed + index)
        os.chdir("..")


def files() -> None:
    """Expects the files `source`, `mapped`, `mode`, `old` and `doomed`, and `link` to a folder."""
    put("aside", "12345", "x")
    os.rename("aside", "placed")
    put("unsure", "1")
    os.mkdir("folder")
    folder = os.open("folder", os.O_RDONLY)
    source = os.open("source", os.O_RDONLY)
    for name in ["sent", "copied"]:
        out = os.open(name, os.O_WRONLY | os.O_CREAT, dir_fd=folder)
        if name == "sent":
            print(f"sent={os.sendfile(out, source, 0, 100)}")
        else:
            print(f"copied={os.copy_file_range(source, out, 7)}")
        os.close(out)
    os.symlink("sent", "soft", dir_fd=folder)
    os.link("source", "folder/../hard")
    os.close(folder)
    with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = 33
    os.chmod("mode", 0o600)
    os.rename("old", "new")
    os.unlink("doomed")
    put("link/brief", "1", "x")
    os.unlink("link/brief")
    with contextlib.suppress(OSError):
        os.stat("absent.conf")
    with contextlib.suppress(OSError):
        os.stat("folder/source")
    with contextlib.suppress(OSError):
        put("nowhere/out", "")


def leak() -> int:
    return os.open("/dev/zero", os.O_RDONLY)


def sockets() -> None:
    """Four threads each make 25 connections to a fifth, and leak one descriptor."""
    server = socket.create_server(("127.0.0.1", 0))
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    print(f"port={server.getsockname()[1]}\nclosed={closed.getsockname()[1]}")

    def serve() -> None:
        for _ in range(100):
            with server.accept()[0] as client:
                client.recv(3, socket.MSG_WAITALL)
                client.sendall(b"hello")

    def ask() -> None:
        for _ in range(25):
            with socket.socket() as client:
                client.connect(server.getsockname())
                client.sendall(b"hi!")
                client.recv(5, socket.MSG_WAITALL)
        leak()

    threads = [threading.Thread(target=work) for work in [serve, ask, ask, ask, ask]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for timeout in [None, 60]:
        with socket.socket() as client:
            client.settimeout(timeout)
            client.connect_ex(closed.getsockname())
    server.close()
    closed.close()


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    if sys.argv[1] == "many":
        many(int(sys.argv[3]))
    else:
        {"files": files, "sockets": sockets}[sys.argv[1]]()
