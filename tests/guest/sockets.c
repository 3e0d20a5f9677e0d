/* A plain sockets program: `sockets server|client PORT` sends a word over loopback, and has it echoed. */
#include <err.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void require(bool holds, const char *what)
{
	if (!holds)
		err(1, "%s", what);
}

static void serve(int listener, const struct sockaddr_in *address)
{
	char word[8];
	int on = 1, fd;

	require(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)), "setsockopt");
	require(!bind(listener, (const struct sockaddr *)address, sizeof(*address)) && !listen(listener, 1), "listen");
	fputs("listening\n", stderr);
	require((fd = accept(listener, NULL, NULL)) >= 0, "accept");
	require(recv(fd, word, sizeof(word), MSG_WAITALL) == sizeof(word), "recv");
	require(send(fd, word, sizeof(word), 0) == sizeof(word) && !close(fd), "send");
}

static void ask(int fd, const struct sockaddr_in *address)
{
	char word[8] = "verbs", echo[8];

	require(!connect(fd, (const struct sockaddr *)address, sizeof(*address)), "connect");
	require(send(fd, word, sizeof(word), 0) == sizeof(word), "send");
	require(recv(fd, echo, sizeof(echo), MSG_WAITALL) == sizeof(echo) && !memcmp(word, echo, sizeof(word)), "recv");
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	require(argc == 3 && fd >= 0, "socket");
	address.sin_port = htons((uint16_t)strtol(argv[2], NULL, 10));
	(strcmp(argv[1], "server") ? ask : serve)(fd, &address);
	return close(fd) != 0;
}
