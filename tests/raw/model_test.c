/*
 * The pure module against a plain model. The model never sees a frame's bytes or a compiled rule: it compares the
 * numbers that the frame and the specs were both made from.
 */
#include "support/unit.h"

#include "base/random.h"
#include "flow/offload.h"
#include "flow/rule.h"

#include <arpa/inet.h>
#include <string.h>

enum field {
	MAC,
	VLAN,
	SOURCE,
	DESTINATION,
	TOS,
	TTL,
	SOURCE_PORT,
	DESTINATION_PORT,
	FIELDS
};

enum {
	RULES = 8,
	ROUNDS = 20000
};

/* Each field is from 0 to 3, so that many rules match. `ip` is 0, 4 or 6, and `protocol` 0, TCP or UDP. */
struct packet {
	uint8_t field[FIELDS];
	bool tagged, options, fragment;
	uint8_t ip, protocol;
};

struct wish {
	uint8_t value[FIELDS], mask[FIELDS];
	uint8_t ip, protocol, type, priority;
	bool dont_trap;
};

static struct sv_random random_state = { 20 };

static uint8_t draw(unsigned below)
{
	return (uint8_t)sv_random_below(&random_state, below);
}

static uint8_t one_of(uint8_t first, uint8_t second)
{
	return (uint8_t[]){ 0, first, second }[draw(3)];
}

static uint32_t write_packet(const struct packet *packet, uint8_t *frame)
{
	const uint8_t *field = packet->field;
	uint8_t *at = (uint8_t *)memset(frame, 0, 128) + 12;

	frame[0] = field[MAC];
	if (packet->tagged)
		at = mempcpy(at, (uint8_t[]){ 0x81, 0, 0, field[VLAN] }, 4);
	at = mempcpy(at, packet->ip == 4 ? "\x08\x00" : packet->ip == 6 ? "\x86\xdd" : "\x08\x06", 2);
	if (packet->ip == 4) {
		at[0] = 0x45 + packet->options;
		at[1] = field[TOS];
		at[7] = packet->fragment;
		at[8] = field[TTL];
		at[9] = packet->protocol ?: IPPROTO_ICMP;
		at[15] = field[SOURCE];
		at[19] = field[DESTINATION];
		at += packet->options ? 24 : 20;
	} else if (packet->ip == 6) {
		uint8_t last = packet->fragment ? IPPROTO_FRAGMENT : packet->protocol ?: IPPROTO_ICMPV6;

		at[0] = 0x60;
		at[1] = (uint8_t)(field[TOS] << 4);
		at[6] = packet->options ? IPPROTO_DSTOPTS : last;
		at[7] = field[TTL];
		at[23] = field[SOURCE];
		at[39] = field[DESTINATION];
		at[40] = packet->options ? last : 0;
		at += packet->options ? 48 : 40;
	}
	at[1] = field[SOURCE_PORT];
	at[3] = field[DESTINATION_PORT];
	return (uint32_t)(at - frame) + 20;
}

static struct wish draw_wish(void)
{
	struct wish wish = { .ip = one_of(4, 6), .protocol = one_of(IPPROTO_TCP, IPPROTO_UDP), .priority = draw(3) };

	wish.type = draw(3) ? IBV_FLOW_ATTR_NORMAL : 1 + draw(3);
	wish.dont_trap = !wish.type && !draw(4);
	for (enum field i = 0; i < FIELDS; i++) {
		bool has_spec = i <= VLAN || (i <= TTL ? wish.ip : wish.protocol);

		wish.value[i] = draw(4);
		wish.mask[i] = has_spec && !draw(4) ? draw(4) : 0;
	}
	return wish;
}

static struct sv_flow_rule compile(const struct wish *wish)
{
	struct ibv_flow_spec_eth eth = { IBV_FLOW_SPEC_ETH, .size = sizeof(eth) };
	struct ibv_flow_spec_ipv4_ext v4 = { IBV_FLOW_SPEC_IPV4_EXT, .size = sizeof(v4) };
	struct ibv_flow_spec_ipv6 v6 = { IBV_FLOW_SPEC_IPV6, .size = sizeof(v6) };
	struct ibv_flow_spec_tcp_udp ports = { wish->protocol == IPPROTO_TCP ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP,
					       .size = sizeof(ports) };
	struct {
		struct ibv_flow_attr attr;
		char specs[256];
	} list = { .attr = { .type = wish->type,
			     .priority = wish->priority,
			     .num_of_specs = 1 + !!wish->ip + !!wish->protocol,
			     .flags = wish->dont_trap ? IBV_FLOW_ATTR_FLAGS_DONT_TRAP : 0 } };
	struct sv_flow_actions actions;
	struct sv_flow_rule rule;
	struct sv_why why;
	char *at = list.specs;

#define SET(spec, member, field, order)                                                                                \
	((spec).val.member = order(wish->value[field]), (spec).mask.member = order(wish->mask[field]))
	SET(eth, dst_mac[0], MAC, ), SET(eth, vlan_tag, VLAN, htons);
	SET(v4, src_ip, SOURCE, htonl), SET(v4, dst_ip, DESTINATION, htonl), SET(v4, tos, TOS, ), SET(v4, ttl, TTL, );
	SET(v6, src_ip[15], SOURCE, ), SET(v6, dst_ip[15], DESTINATION, );
	SET(v6, traffic_class, TOS, ), SET(v6, hop_limit, TTL, );
	SET(ports, src_port, SOURCE_PORT, htons), SET(ports, dst_port, DESTINATION_PORT, htons);
#undef SET
	at = mempcpy(at, &ports, wish->protocol ? sizeof(ports) : 0);
	at = mempcpy(at, &eth, sizeof(eth));
	memcpy(at, wish->ip == 4 ? (void *)&v4 : &v6, wish->ip == 4 ? sizeof(v4) : sizeof(v6));
	assert_int_equal(sv_flow_rule_read(&list.attr, &rule, &actions, &why), 0);
	return rule;
}

static bool model_matches(const struct wish *wish, const struct packet *packet)
{
	if (wish->type || (wish->ip && wish->ip != packet->ip) || (wish->mask[VLAN] && !packet->tagged))
		return false;
	if (wish->protocol && (wish->protocol != packet->protocol || !packet->ip || packet->fragment))
		return false;
	for (enum field i = 0; i < FIELDS; i++)
		if ((wish->value[i] ^ packet->field[i]) & wish->mask[i])
			return false;
	return true;
}

static bool are_twins(const struct wish *a, const struct wish *b)
{
	for (enum field i = 0; i < FIELDS; i++)
		if (a->mask[i] != b->mask[i] || ((a->value[i] ^ b->value[i]) & a->mask[i]))
			return false;
	return a->ip == b->ip && a->protocol == b->protocol && a->priority == b->priority;
}

/* A bit for each wish that gets the packet. */
static unsigned model_steer(const struct wish *wishes, const struct packet *packet)
{
	const struct wish *trap = NULL;
	unsigned taken = 0;

	for (const struct wish *wish = wishes; wish < wishes + RULES; wish++)
		if (model_matches(wish, packet) && !wish->dont_trap && (!trap || wish->priority < trap->priority))
			trap = wish;
	for (unsigned i = 0; i < RULES; i++) {
		const struct wish *wish = &wishes[i];
		bool takes = wish->type == IBV_FLOW_ATTR_SNIFFER;

		takes |= wish->type == IBV_FLOW_ATTR_ALL_DEFAULT && !trap;
		takes |= wish->type == IBV_FLOW_ATTR_MC_DEFAULT && !trap && (packet->field[MAC] & 1);
		if (model_matches(wish, packet))
			takes = wish->dont_trap ? !trap || wish->priority <= trap->priority : are_twins(wish, trap);
		taken |= (unsigned)takes << i;
	}
	return taken;
}

static void steering_agrees_with_the_model(sv_unused void **state)
{
	unsigned trapped = 0;

	for (unsigned round = 0; round < ROUNDS; round++) {
		struct packet packet = { .tagged = draw(2), .options = !draw(4), .fragment = !draw(8) };
		const struct sv_flow_rule *taken[RULES];
		struct sv_flow_rule rules[RULES];
		struct wish wishes[RULES];
		struct sv_headers headers;
		uint8_t frame[128];
		unsigned got = 0;

		packet.ip = one_of(4, 6);
		packet.protocol = one_of(IPPROTO_TCP, IPPROTO_UDP);
		for (enum field i = 0; i < FIELDS; i++)
			packet.field[i] = draw(4);
		for (unsigned i = 0; i < RULES; i++) {
			wishes[i] = i && !draw(8) ? wishes[i - 1] : draw_wish();
			rules[i] = compile(&wishes[i]);
			rules[i].serial = i;
			rules[i].qp_num = 1;
		}
		sv_flow_rules_sort(rules, RULES);
		sv_headers_parse(frame, write_packet(&packet, frame), &headers);
		for (size_t i = sv_flow_steer(rules, RULES, &(struct sv_flow_query){ .key = &headers.key }, taken);
		     i--;) {
			got |= 1U << taken[i]->serial;
			trapped += !taken[i]->type && !taken[i]->dont_trap;
		}
		assert_int_equal(got, model_steer(wishes, &packet));
	}
	assert_in_range(trapped, ROUNDS / 4, ROUNDS);
}

/* The key and the first cases of Microsoft's "Verifying the RSS hash calculation". */
static void the_hash_is_toeplitz(sv_unused void **state)
{
	static const uint8_t secret[] = { 0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
					  0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
					  0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
					  0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa };
	struct sv_flow_key key = { .src_port = htons(2794), .dst_port = htons(1766), .layers = SV_LAYER_IPV4 };

	inet_pton(AF_INET, "66.9.149.187", key.src_ip);
	inet_pton(AF_INET, "161.142.100.80", key.dst_ip);
	assert_int_equal(sv_rss_hash(secret, SV_RSS_FIELDS, &key), 0x323e8fc2);
	key.layers |= SV_LAYER_TCP;
	assert_int_equal(sv_rss_hash(secret, SV_RSS_FIELDS, &key), 0x51ccc178);
	key.layers = SV_LAYER_IPV6 | SV_LAYER_TCP;
	inet_pton(AF_INET6, "3ffe:2501:200:1fff::7", key.src_ip);
	inet_pton(AF_INET6, "3ffe:2501:200:3::1", key.dst_ip);
	assert_int_equal(sv_rss_hash(secret, SV_RSS_FIELDS, &key), 0x40207d3d);
	assert_int_equal(sv_rss_hash(secret, IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6, &key), 0x2cc18cd5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(steering_agrees_with_the_model),
		cmocka_unit_test(the_hash_is_toeplitz),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
