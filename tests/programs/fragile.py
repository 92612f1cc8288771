"""fragile.py CONFIG [deaf]: uses temporary names of many kinds, and then needs its configuration."""

import os
import socket
import subprocess
import sys
import tempfile

with tempfile.TemporaryDirectory(prefix="build-") as folder:
    subprocess.run(["mktemp", "-p", folder], stdout=subprocess.DEVNULL, check=True)
    with open(f"{folder}/{os.getpid()}.lock", "w"):
        pass
    child = subprocess.Popen(["true"])
    os.stat(f"/proc/{child.pid}")
    child.wait()

with open(sys.argv[1]) as config:
    workers = int(config.read().split("=")[1])

with socket.socket() as server, socket.socket() as client:
    server.bind(("127.0.0.1", 0))
    if "deaf" not in sys.argv:
        server.listen()
    client.settimeout(60)
    client.connect(server.getsockname())

sys.exit(0 if workers else 3)
