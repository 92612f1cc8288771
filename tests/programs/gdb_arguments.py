"""Runs in gdb. Prints the integer arguments of each call of a function with `case_` in its name,
as a line of JSON: the function's symbol, and gdb's value for each parameter that it can read."""

import json
import subprocess

import gdb


def holds_at_entry(symbol):
    """A parameter's one home in the frame is filled only later, and gdb would read it too soon."""
    place = gdb.execute(f"info address {symbol.name}", to_string=True)
    return "multi-location" in place or not ("fbreg" in place or "frame base" in place)


def integer_arguments(frame):
    block = frame.block()
    while not block.superblock.is_static:
        block = block.superblock
    kinds = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM)
    for symbol in block:
        if symbol.is_argument and symbol.type.strip_typedefs().code in kinds:
            try:
                if holds_at_entry(symbol):
                    yield symbol.name, int(symbol.value(frame))
            except gdb.error:
                pass


class Entry(gdb.Breakpoint):
    def stop(self):
        values = dict(integer_arguments(gdb.selected_frame()))
        print(json.dumps({"symbol": self.symbol, "values": values}))
        return False


# The program is not position-independent, so its symbols have their run-time addresses.
listed = subprocess.check_output(["nm", gdb.current_progspace().filename], text=True)
rows = [line.split(maxsplit=2) for line in listed.splitlines() if "case_" in line]
functions = {
    row[0]: row[2] for row in rows if row[1] in "tTW" and ".cold" not in row[2]
}
for address, name in functions.items():
    Entry(f"*0x{address}", internal=True).symbol = name
gdb.execute("handle SIGURG nostop noprint")
gdb.execute("run > /dev/null")
