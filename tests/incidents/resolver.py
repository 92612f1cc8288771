"""A DNS server on the loopback address that is its argument. It answers every query with 127.0.0.1,
after as many milliseconds as the name's first label says."""

import socket
import struct
import sys
import time

HEADER = 12


def pause(label: bytes) -> None:
    time.sleep(int(label) / 1000 if label.isdigit() else 0)


server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind((sys.argv[1], 53))
print("ready", flush=True)
while True:
    message, client = server.recvfrom(512)
    pause(message[HEADER + 1 : HEADER + 1 + message[HEADER]])
    # The name ends with a zero byte, and is followed by its type and class.
    question = message[HEADER : message.index(0, HEADER) + 5]
    header = message[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0)
    record = struct.pack("!3HIH4B", 0xC000 | HEADER, 1, 1, 0, 4, 127, 0, 0, 1)
    server.sendto(header + question + record, client)
