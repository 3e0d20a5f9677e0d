/* Single keys from the terminal, whose settings come back however the program ends or stops. */
#pragma once

#include "os/system.h"

/* Does nothing unless standard input is a terminal that has this process in the foreground. */
void sv_keyboard_open(void);
void sv_keyboard_close(void);

/* Waits that long, unless the key is pressed first, and says whether it was. */
bool sv_keyboard_wait_for(char key, sv_time patience);
