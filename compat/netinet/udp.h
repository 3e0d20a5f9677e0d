/* Segmentation and receive offload, of Linux 4.18 and 5.0. */
#pragma once

#include_next <netinet/udp.h>

#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif
