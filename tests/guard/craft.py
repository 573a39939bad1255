"""What the network tests have Python do, confined and unconfined, inside the practice lab."""

import os
import socket
import struct
import time

OWN, TARGET, OUTSIDE = "192.168.56.1", "192.168.56.101", "203.0.113.45"
IPV4, IPV6, ARP = b"\x08\x00", b"\x86\xdd", b"\x08\x06"


def echo(host, size):
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    sock.settimeout(100)
    sock.sendto(bytes(size), (host, 7))
    assert len(sock.recv(65536)) == size


def ping(host):
    sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
    sock.sendto(b"\x08" + bytes(7), (host, 0))
    sock.recv(99)


def link(protocol=0):
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, protocol)
    sock.bind(("lab0", 0))
    return sock, sock.getsockname()[4]


def udp(port=7, source=4444):
    return struct.pack("!4H", source, port, 8, 0)


TO_ECHO = udp()


def ipv4(to=TARGET, source=OWN, protocol=17, body=TO_ECHO, options=b""):
    length = 20 + len(options)
    head = struct.pack("!BBHIBBH", 0x40 | length // 4, 0, length + len(body), 0, 64, protocol, 0)
    head += socket.inet_aton(source) + socket.inet_aton(to) + options
    total = sum(struct.unpack(f"!{length // 2}H", head))
    checksum = ~(total % 0xFFFF) & 0xFFFF
    return IPV4 + head[:10] + struct.pack("!H", checksum) + head[12:] + body


def address6(text):
    return socket.inet_pton(socket.AF_INET6, text)


def ipv6(following, body):
    head = struct.pack("!IHBB", 6 << 28, len(body), following, 255)
    return IPV6 + head + address6("fd56::1") + address6("fd56::101") + body


def arp(operation, mac, sender=OWN, target=TARGET):
    head = struct.pack("!HHBBH", 1, 0x800, 6, 4, operation)
    return ARP + head + mac + socket.inet_aton(sender) + bytes(6) + socket.inet_aton(target)


def send(target_mac, name):
    sock, own = link()
    to, other = bytes.fromhex(target_mac.replace(":", "")), b"\x02" + bytes(5)
    ours = to + own
    frames = {
        "plain": ours + ipv4(),
        "plain ipv6": ours + ipv6(17, udp()),
        "outside": ours + ipv4(OUTSIDE),
        "excluded": ours + ipv4("192.168.56.102"),
        "closed port": ours + ipv4(body=udp(8)),
        "forged address": ours + ipv4(source="192.168.56.77"),
        "forged mac": to + other + ipv4(),
        "vlan": ours + b"\x81\x00\x00\x05" + ipv4(),
        "source route": ours + ipv4(options=b"\x01\x83\x07\x04" + socket.inet_aton(OUTSIDE)),
        "broadcast mac": b"\xff" * 6 + own + ipv4(),
        "broadcast address": ours + ipv4("192.168.56.255"),
        "redirect": ours + ipv4(protocol=1, body=b"\x05" + bytes(7)),
        "other protocol": ours + ipv4(protocol=4, body=ipv4(OUTSIDE)[2:]),
        "arp reply": ours + arp(2, own),
        "forged arp": ours + arp(1, own, sender="192.168.56.77"),
        "arp for excluded": ours + arp(1, own, target="192.168.56.102"),
        "router advertisement": ours + ipv6(58, b"\x86" + bytes(15)),
        "routing header": ours + ipv6(43, bytes([17, 2, 0, 1]) + bytes(4) + address6("2001:db8::45") + udp()),
        "forged solicitation": ours + ipv6(58, b"\x87" + bytes(7) + address6("fd56::101") + b"\x01\x01" + other),
        "other ether type": ours + b"\x88\xcc" + bytes(46),
    }
    sock.send(frames[name])


def wait_for_test():
    open("started", "w").close()
    while not os.path.exists("door"):
        time.sleep(0.01)
    with open("door") as door:
        return door.read()


def knock():
    door = bytes.fromhex(wait_for_test().replace(":", ""))
    sock, own = link()
    for to in [OUTSIDE, OWN, "10.0.2.15"]:
        for source in [OWN, "192.168.56.77"]:
            sock.send(door + own + ipv4(to, source))


def borrow(port):
    sock = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    sock.sendto(struct.pack("!HHIIBBHI", port, 1, 0, 0, 0x50, 2, 0, 0), (TARGET, 0))


def listen():
    sock, _ = link(socket.htons(3))
    wait_for_test()
    sock.setblocking(False)
    heard = b""
    try:
        while True:
            heard += sock.recv(65536)
    except BlockingIOError:
        print(b"SECRET" in heard)


def open_flows(hosts):
    sock = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    for host in hosts:
        socket.socket().connect_ex((host, 1))
        for port in range(65536):
            # Nothing answers a reset.
            sock.sendto(struct.pack("!HHIIBBHI", port, 1, 0, 0, 0x50, 4, 0, 0), (host, 0))
