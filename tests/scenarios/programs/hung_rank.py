"""Works for a while, and then hangs outside any call: rank 1 in a queue, and any other in a loop."""

import ctypes
import os
import queue
import threading
import time

event = ctypes.CDLL("libcudart.so.13").cudaDeviceSynchronize


def wait_from_the_start():
    threading.Event().wait()  # line: old


threading.Thread(target=wait_from_the_start, daemon=True).start()
for _ in range(50):
    event()
    time.sleep(0.01)  # line: pause
os.write(1, b"%d\n" % os.getpid())  # in one piece, since the ranks share the pipe
if os.environ["RANK"] == "1":
    queue.Queue().get()  # line: hang
while True:
    sum(range(1000))  # line: spin
