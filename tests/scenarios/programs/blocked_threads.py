"""blocked_threads.py COUNT: that many threads wait, until standard input ends."""

import ctypes
import sys
import threading

for _ in range(int(sys.argv[1])):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
ctypes.CDLL("libcudart.so.13").cudaDeviceSynchronize()
print("ready", flush=True)
sys.stdin.read()
