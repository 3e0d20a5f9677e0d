/* A socket option of Linux 4.20. */
#pragma once

#include_next <netinet/in.h>

#ifndef IPV6_MULTICAST_ALL
#define IPV6_MULTICAST_ALL 29
#endif
