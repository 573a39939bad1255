"""Makes the links `near` and `far`, and carries packets between them late, or not at all.

Usage: relay.py tun|tap ROUND_TRIP_MS LOSS SEED. It prints a line once the links exist, and ends with them.
Not every kernel has netem, so this works in user space.
"""

import collections
import fcntl
import os
import random
import select
import struct
import sys
import time

TUNSETIFF = 0x400454CA
FLAGS = {"tun": 0x1001, "tap": 0x1002}

kind, round_trip_ms, loss, seed = sys.argv[1], float(sys.argv[2]), float(sys.argv[3]), sys.argv[4]
near, far = (os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK) for _ in range(2))
for end, name in [(near, b"near"), (far, b"far")]:
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", name, FLAGS[kind]))
print(flush=True)

chance = random.Random(seed)
in_flight = collections.deque()
while True:
    wait = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
    for end in select.select([near, far], [], [], wait)[0]:
        due = time.monotonic() + round_trip_ms / 2000
        for _ in range(256):
            try:
                packet = os.read(end, 65536)
            except BlockingIOError:
                break
            except OSError:
                sys.exit()
            if chance.random() >= loss:
                in_flight.append((due, far if end == near else near, packet))
    for _ in range(256):
        if not in_flight or in_flight[0][0] > time.monotonic():
            break
        _, end, packet = in_flight.popleft()
        try:
            os.write(end, packet)
        except OSError:
            pass  # That end is down.
