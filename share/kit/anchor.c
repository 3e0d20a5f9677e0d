/* Linked into a user's program by -lsoftverbs. It names a symbol of each library, so that --as-needed drops none. */
extern const char softverbs_shim[];
extern void ibv_fork_init(void), rdma_create_event_channel(void);

__attribute__((used)) static const struct {
	const char *shim;
	void (*verbs)(void), (*cm)(void);
} anchors = { softverbs_shim, ibv_fork_init, rdma_create_event_channel };
