"""Two functions take turns to touch new pages. One touches four times as many as the other."""

import mmap


def fresh(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def small(memory):
    memory[:: mmap.PAGESIZE] = bytes(16)


def large(memory):
    memory[:: mmap.PAGESIZE] = bytes(64)


for _ in range(1500):
    small(fresh(16))
    large(fresh(64))
