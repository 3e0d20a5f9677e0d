/* The mlx5dv functions that the device has. Programs probe for features here, so EOPNOTSUPP is not explained. */
#include "mlx5/rings.h"
#include "os/lock.h"

#define RING_OBJECTS (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ | MLX5DV_OBJ_AH)
/* A message is always stored in its buffer, whether or not its completion carries it too. */
#define HARMLESS_QP_FLAGS (MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE)

static void *refuse(int error)
{
	errno = error;
	return NULL;
}

SV_EXPORT bool mlx5dv_is_supported(sv_unused struct ibv_device *device)
{
	return sv_rings_start();
}

/* The struct has grown over the releases, and comp_mask says which of its later fields are filled in. */
SV_EXPORT int mlx5dv_query_device(sv_unused struct ibv_context *ctx_in, struct mlx5dv_context *attrs_out)
{
	if (!sv_rings_start())
		return EOPNOTSUPP;
	attrs_out->version = 0;
	attrs_out->flags = 0;
	attrs_out->comp_mask = 0;
	return 0;
}

static int choose_entry_size(const struct mlx5dv_cq_init_attr *attr, uint32_t *size)
{
	uint64_t mask = attr ? attr->comp_mask : 0;
	struct sv_why why;

	if ((mask & ~(uint64_t)(MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE | MLX5DV_CQ_INIT_ATTR_MASK_FLAGS)) ||
	    ((mask & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS) && attr->flags))
		return EOPNOTSUPP;
	*size = mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE ? attr->cqe_size : 64;
	if (*size == 64 || *size == 128)
		return 0;
	sv_refuse(&why, SV_BAD_ARGUMENT, "cqe_size is %u; it is 64 or 128", *size);
	sv_rings.verbs->explain("mlx5dv_create_cq failed with EINVAL", &why);
	return EINVAL;
}

/* It is an ordinary extended CQ until mlx5dv_init_obj() gives it a ring. From then on, any thread may fill that. */
SV_EXPORT struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *cq_attr,
					     struct mlx5dv_cq_init_attr *mlx5_cq_attr)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = cq_attr->cqe,
		.cq_context = cq_attr->cq_context,
		.channel = cq_attr->channel,
		.comp_vector = cq_attr->comp_vector,
		.wc_flags = cq_attr->wc_flags,
		.comp_mask = cq_attr->comp_mask,
	};
	struct ibv_device_attr_ex device;
	uint32_t entry_size = 0;
	int error = sv_rings_start() ? choose_entry_size(mlx5_cq_attr, &entry_size) : EOPNOTSUPP;

	if (error || (error = ibv_query_device_ex(context, NULL, &device)))
		return refuse(error);
	if (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS)
		attr.flags = cq_attr->flags & ~(uint32_t)IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	if (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		attr.parent_domain = cq_attr->parent_domain;
	if (device.tm_caps.max_num_tags)
		attr.wc_flags |= IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO;
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &attr);

	if (!cq)
		return NULL;
	sv_lock(&sv_rings.lock);
	struct sv_cq_ring *ring = sv_ring_create(SV_RING_CQ, sizeof(*ring), cq, context);

	if (ring) {
		ring->entry_size = entry_size;
		ring->may_read_tags = device.tm_caps.max_num_tags;
	}
	sv_unlock(&sv_rings.lock);
	if (ring)
		return cq;
	ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
	return refuse(ENOMEM);
}

SV_EXPORT struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *qp_attr,
					  struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
	uint64_t mask = mlx5_qp_attr ? mlx5_qp_attr->comp_mask : 0;

	if (!sv_rings_start() || (mask & ~(uint64_t)MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) ||
	    (mask && (mlx5_qp_attr->create_flags & ~(uint32_t)HARMLESS_QP_FLAGS)))
		return refuse(EOPNOTSUPP);
	return ibv_create_qp_ex(context, qp_attr);
}

SV_EXPORT int mlx5dv_init_obj(struct mlx5dv_obj *obj, uint64_t obj_type)
{
	int error = 0;

	if (!sv_rings_start() || (obj_type & ~(uint64_t)RING_OBJECTS))
		return errno = EOPNOTSUPP;
	sv_lock(&sv_rings.lock);
	if (obj_type & MLX5DV_OBJ_CQ)
		error = sv_cq_ring_expose(obj->cq.in, obj->cq.out);
	if (!error && (obj_type & MLX5DV_OBJ_SRQ))
		error = sv_srq_ring_expose(obj->srq.in, obj->srq.out);
	if (!error && (obj_type & MLX5DV_OBJ_QP))
		error = sv_qp_ring_expose(obj->qp.in, obj->qp.out);
	if (!error && (obj_type & MLX5DV_OBJ_AH))
		error = sv_av_expose(obj->ah.in, obj->ah.out);
	sv_unlock(&sv_rings.lock);
	if (error)
		errno = error;
	return error;
}
