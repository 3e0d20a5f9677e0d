/* Address vectors: those handed to the program, and the address handles that stand for those in its UD requests. */
#include "mlx5/rings.h"

#include <stdlib.h>
#include <string.h>

enum {
	/* A QP with more peers than this makes handles again and again, which is only slower. */
	DESTINATIONS = 512,
};

struct sv_destination {
	struct mlx5_wqe_av av;
	struct ibv_ah *ah;
};

/* The program keeps a pointer to it for as long as it has the handle. Equal ones are shared, and last the context. */
struct given_av {
	struct given_av *next;
	const struct ibv_context *context;
	struct mlx5_wqe_av av;
};

static struct given_av *given[DESTINATIONS];

static uint32_t hash_of(const struct mlx5_wqe_av *av)
{
	uint64_t words[sizeof(*av) / sizeof(uint64_t)], hash = 0;

	memcpy(words, av, sizeof(words));
	for (size_t i = 0; i < SV_COUNT(words); i++)
		hash = (hash ^ hash >> 32 ^ words[i] ^ words[i] >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	return (uint32_t)(hash >> 32) % DESTINATIONS;
}

static int is_ethernet(struct ibv_context *context, uint8_t port, bool *ethernet)
{
	struct ibv_port_attr attr;
	int error = ibv_query_port(context, port, &attr);

	*ethernet = attr.link_layer == IBV_LINK_LAYER_ETHERNET;
	return error;
}

int sv_av_expose(struct ibv_ah *ah, struct mlx5dv_ah *out)
{
	struct given_av *entry, **bucket;
	struct ibv_ah_attr attr;
	struct mlx5_wqe_av av;
	bool ethernet;

	sv_rings.verbs->describe_ah(ah, &attr);
	int error = is_ethernet(ah->context, attr.port_num, &ethernet);

	if (error)
		return error;
	sv_av_encode(&attr, ethernet, &av);
	bucket = &given[hash_of(&av)];
	for (entry = *bucket; entry; entry = entry->next)
		if (entry->context == ah->context && !memcmp(&entry->av, &av, sizeof(av)))
			break;
	if (!entry) {
		if (!(entry = malloc(sizeof(*entry))))
			return ENOMEM;
		*entry = (struct given_av){ *bucket, ah->context, av };
		*bucket = entry;
	}
	out->av = &entry->av;
	out->comp_mask = 0;
	return 0;
}

void sv_avs_forget(const struct ibv_context *context)
{
	for (size_t i = 0; i < SV_COUNT(given); i++) {
		for (struct given_av **link = &given[i], *entry; (entry = *link);) {
			if (entry->context == context) {
				*link = entry->next;
				free(entry);
			} else {
				link = &entry->next;
			}
		}
	}
}

static sv_noinline struct ibv_ah *create_handle(struct ibv_qp *qp, const struct mlx5_wqe_av *av)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr qp_attr;
	struct ibv_ah_attr attr;
	bool ethernet;
	int error;

	if ((error = ibv_query_qp(qp, &qp_attr, IBV_QP_PORT, &init)) ||
	    (error = is_ethernet(qp->context, qp_attr.port_num, &ethernet))) {
		errno = error;
		return NULL;
	}
	sv_av_decode(av, ethernet, &attr);
	attr.port_num = qp_attr.port_num;
	return ibv_create_ah(qp->pd, &attr);
}

/* The engine copies a handle's route as it takes the request, so one may be replaced while that is under way. */
int sv_destination_find(struct sv_qp_ring *qp, const struct mlx5_wqe_av *av, struct ibv_ah **ah, struct sv_why *why)
{
	if (!qp->destinations && !(qp->destinations = calloc(DESTINATIONS, sizeof(*qp->destinations))))
		return sv_refuse(why, SV_LOCAL_OPERATION, "there is no memory for its address handle");
	struct sv_destination *destination = &qp->destinations[hash_of(av)];

	if (sv_unlikely(!destination->ah || memcmp(&destination->av, av, sizeof(*av)) != 0)) {
		if (destination->ah)
			ibv_destroy_ah(destination->ah);
		*destination = (struct sv_destination){ *av, create_handle(qp->ring.object, av) };
		if (!destination->ah)
			return sv_refuse(why, SV_LOCAL_OPERATION, "its address vector gives no address handle: %s",
					 strerror(errno));
	}
	*ah = destination->ah;
	return 0;
}

void sv_destinations_forget(struct sv_qp_ring *qp, bool with_context)
{
	for (size_t i = 0; qp->destinations && !with_context && i < DESTINATIONS; i++)
		if (qp->destinations[i].ah)
			ibv_destroy_ah(qp->destinations[i].ah);
	free(qp->destinations);
	qp->destinations = NULL;
}
