/* Everything that a file of cases needs. */
#pragma once

#include "check.h"
#include "conn.h"
#include "memory.h"
#include "peer.h"
#include "puppet.h"
#include "qp.h"
#include "runner.h"
#include "side.h"
#include "work.h"

#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
