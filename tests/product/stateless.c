/* Prints what the helper functions of libibverbs return, so that ours can be compared with the system's. */
#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>
#include <stdio.h>
#include <string.h>

/* Exported, but declared in headers that are not installed. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, struct ib_uverbs_qp_attr *from);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, struct ib_user_path_rec *from);
void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, struct ibv_sa_path_rec *from);

static void fill(void *object, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((unsigned char *)object)[i] = i + 1;
}

static void dump(const void *object, size_t size)
{
	for (size_t i = 0; i < size; i++)
		printf("%02x", ((const unsigned char *)object)[i]);
	printf("\n");
}

static void print_conversions(void)
{
	static struct ib_uverbs_qp_attr kernel_attr;
	static struct ibv_qp_attr attr;
	static struct ib_user_path_rec kernel_path, back;
	static struct ibv_sa_path_rec path;

	fill(&kernel_attr, sizeof(kernel_attr));
	ibv_copy_qp_attr_from_kern(&attr, &kernel_attr);
	dump(&attr, sizeof(attr));
	fill(&kernel_path, sizeof(kernel_path));
	ibv_copy_path_rec_from_kern(&path, &kernel_path);
	dump(&path, sizeof(path));
	ibv_copy_path_rec_to_kern(&back, &path);
	dump(&back, sizeof(back));
}

static void print_sysfs_reads(void)
{
	static const size_t sizes[] = { 3, 5, 6, 64 };

	printf("%s\n", ibv_get_sysfs_path());
	for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
		char text[64];
		int length = ibv_read_sysfs_file(".", "attribute", text, sizes[i]);

		printf("%d %s\n", length, length < 0 ? "" : text);
	}
	printf("%d\n", ibv_read_sysfs_file(".", "absent", (char[8]){ 0 }, 8));
}

int main(void)
{
	for (int i = -1; i <= IBV_EVENT_WQ_FATAL; i++)
		printf("%s\n", ibv_event_type_str(i));
	for (int i = -1; i < 30; i++)
		printf("%s, %s, %s\n", ibv_node_type_str(i), ibv_port_state_str(i), ibv_wc_status_str(i));
	for (int i = -1; i <= IBV_RATE_1200_GBPS; i++)
		printf("%d %d %d\n", ibv_rate_to_mult(i), ibv_rate_to_mbps(i), mbps_to_ibv_rate(ibv_rate_to_mbps(i)));
	for (int i = -1; i < 500; i++)
		printf("%d ", mult_to_ibv_rate(i));
	print_conversions();
	print_sysfs_reads();
	return 0;
}
