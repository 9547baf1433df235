"""Calls that come and go faster than they can be read. Each function is called from its own line."""

import ctypes
import sys
import time

event = ctypes.CDLL("libcudart.so.13").cudaDeviceSynchronize


def ant(count):
    return sum(range(count))


def bee(count):
    return cat(count) + 1  # line: cat


def cat(count):
    return sum(range(count))


def dog(count):
    yield sum(range(count))
    yield sum(range(count))


class Égret:
    def __init__(self, count):
        sum(range(count))


def main():
    end = time.monotonic() + float(sys.argv[1])
    for turn in range(1 << 60):
        count = turn // 2000 % 4 * 500
        ant(count)  # line: ant
        bee(count)  # line: bee
        list(dog(count))  # line: dog
        Égret(count)  # line: __init__
        if turn % 50 < 2:
            exec(compile(f"sum(range({count}))", f"<fox {turn % 2}>", "exec"))  # line: fox
        if time.monotonic() > end:
            return


event()
main()
event()
