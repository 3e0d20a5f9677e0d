"""Sends the peer of strays.sh one packet of each kind that it must drop. The argument is its `softverbs ls --json`."""

import json
import socket
import struct
import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP

HERE, STRANGER, PEER, UNLISTED = "10.77.0.1", "10.77.0.9", "10.77.0.2", "10.78.0.2"
RC_SEND, UD_SEND = 0x04, 0x64
SOURCE_PORT = 50000
IP_MTU_DISCOVER, IP_PMTUDISC_DO, UDP_SEGMENT = 10, 2, 103


def build(opcode, qp, source=HERE, target=PEER, identification=0):
    envelope = IP(src=source, dst=target, flags="DF", id=identification) / UDP(sport=SOURCE_PORT, dport=4791)
    return bytes(envelope / BTH(opcode=opcode, dqpn=qp) / bytes(16))[28:]


def send(*packets, source=HERE, target=PEER):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        udp.bind((source, SOURCE_PORT))
        segment = [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", len(packets[0])))]
        udp.sendmsg(packets, segment, 0, (target, 4791))


with open(sys.argv[1]) as listing:
    qps = [qp for process in json.load(listing)["processes"] for qp in process["qps"]]
rc, ud = ([qp["qp_num"] for qp in qps if qp["type"].endswith(kind)] for kind in ("RC", "UD"))

send(build(RC_SEND, rc[0], source=STRANGER), source=STRANGER)
send(build(RC_SEND, rc[0], target=UNLISTED), target=UNLISTED)
send(build(RC_SEND, 0x280001))  # of a slot that has no process
send(build(RC_SEND, rc[0], source=STRANGER))  # so its ICRC is wrong
send(build(RC_SEND, rc[0])[:-1])
# One batch is steered whole, so the first process must pass on the second's. Both have the wrong Q_Key.
send(build(UD_SEND, ud[0]), build(UD_SEND, ud[1], identification=1))
