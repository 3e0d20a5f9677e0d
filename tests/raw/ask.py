#!/usr/bin/python3
"""Sends a datagram to each of two ports of the address given, and prints the answer."""

import socket
import sys

with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
    udp.settimeout(20)
    udp.sendto(b"not for you", (sys.argv[1], 7001))
    udp.sendto(b"hello", (sys.argv[1], 7000))
    print(udp.recv(100).decode())
