#include "cli/keyboard.h"

#include <poll.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

static struct termios original;
static volatile sig_atomic_t is_open;

static void take_terminal(void)
{
	if (tcgetpgrp(STDIN_FILENO) != getpgrp() || tcgetattr(STDIN_FILENO, &original) != 0)
		return;
	struct termios single = original;

	single.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	single.c_cc[VMIN] = 1;
	is_open = true;
	tcsetattr(STDIN_FILENO, TCSANOW, &single);
}

void sv_keyboard_close(void)
{
	if (is_open)
		tcsetattr(STDIN_FILENO, TCSANOW, &original);
	is_open = false;
}

/* Only a stop comes back from the default action. */
static void on_signal(int number)
{
	struct sigaction ours;
	sigset_t only;

	sv_keyboard_close();
	sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, &ours);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
	sigaction(number, &ours, NULL);
	take_terminal();
}

void sv_keyboard_open(void)
{
	static const int numbers[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP };

	for (size_t i = 0; i < SV_COUNT(numbers); i++)
		if (signal(numbers[i], SIG_IGN) != SIG_IGN)
			sigaction(numbers[i], &(struct sigaction){ .sa_handler = on_signal }, NULL);
	take_terminal();
}

bool sv_keyboard_wait_for(char key, sv_time patience)
{
	for (sv_time now = sv_now(), end = now + patience; now < end; now = sv_now()) {
		struct timespec left = { (time_t)((end - now) / SV_SEC), (long)((end - now) % SV_SEC) };
		struct pollfd input = { is_open ? STDIN_FILENO : -1, POLLIN, 0 };
		char pressed;

		if (ppoll(&input, 1, &left, NULL) != 1)
			continue;
		if (read(STDIN_FILENO, &pressed, 1) != 1)
			sv_keyboard_close();
		else if (pressed == key)
			return true;
	}
	return false;
}
