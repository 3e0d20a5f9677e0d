"""Has Scapy compute the ICRC of each IPv4 RoCEv2 packet in a capture, from the headers that were really sent."""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

checked = segments = 0
for frame, _ in RawPcapReader(sys.argv[1]):
    packet = Ether(frame)
    if IP not in packet or BTH not in packet:
        continue
    assert packet[IP].flags == "DF" and packet.sport >= 0xC000, packet.summary()
    assert len(frame) <= 1514, "the capture was taken before segmentation"
    packet[BTH].icrc = None
    assert bytes(packet) == frame, f"wrong ICRC on {packet.summary()}, identification {packet[IP].id}"
    checked += 1
    segments += packet[IP].id != 0

assert checked > 200 and segments > 50, f"only {checked} packets, {segments} of them cut from a larger send"
print(f"{checked} ICRCs agree, {segments} of them on packets cut from a larger send")
