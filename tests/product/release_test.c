/* Releases whose processes share different layouts refuse each other, and say why. */
#include "api/harness/harness.h"
#include "link/fabric.h"

static struct sv_fabric fabric;

/* Each case gets a fabric of its own. */
static void open_fabric(void)
{
	char path[PATH_MAX], error[1024];

	snprintf(path, sizeof(path), "%s/release.XXXXXX", MADE(getenv("TMPDIR")));
	OK(setenv("SOFTVERBS_FABRIC", MADE(mkdtemp(path)), 1));
	if (sv_fabric_open(&fabric, path, error, sizeof(error)))
		FAIL("%s", error);
}

/* What a process of that release leaves on the fabric is a lock on its version's name. */
static void refuse_to_join(unsigned version)
{
	struct ibv_device **list;
	pid_t other;
	int sock;

	open_fabric();
	other = fork_peer(&sock);
	if (!other) {
		fabric.slot = SV_SLOTS - 1;
		OK(sv_name_share(&fabric, sv_name(SV_NAME_VERSION, version)));
		meet_over(sock);
		meet_over(sock);
		_exit(0);
	}
	sv_fabric_close(&fabric);
	meet_over(sock);
	list = MADE(ibv_get_device_list(NULL));
	REFUSED(ibv_open_device(list[0]), EPROTO);
	CHECK(strstr(case_output(), "another release of softverbs is using the fabric"));
	meet_over(sock);
	reap(other);
	open_side();
}

BARE_TEST(release_refuses_a_fabric_until_an_older_one_has_left)
{
	refuse_to_join(SV_FABRIC_VERSION - 1);
}

BARE_TEST(release_refuses_a_fabric_until_a_newer_one_has_left)
{
	refuse_to_join(SV_FABRIC_VERSION + 1);
}

/* That is how another release finds this one. */
BARE_TEST(release_holds_the_name_of_its_version)
{
	uint64_t name = sv_name(SV_NAME_VERSION, SV_FABRIC_VERSION);
	pid_t member;
	int sock;

	open_fabric();
	EQ(sv_name_holder(&fabric, name, 1), 0);
	member = fork_peer(&sock);
	if (!member)
		open_side();
	meet_over(sock);
	CHECK(!member || sv_name_holder(&fabric, name, 1));
	meet_over(sock);
	if (member)
		reap(member);
}
