/* A rule in words, for `softverbs ls`. */
#include "flow/rule.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

enum form {
	MAC,
	ADDRESS,
	DECIMAL,
	HEXADECIMAL
};

static const struct field {
	const char *name;
	size_t offset, size;
	enum form form;
} fields[] = {
#define FIELD(name, form)                                                                                              \
	{                                                                                                              \
#name, offsetof(struct sv_flow_key, name), sizeof(((struct sv_flow_key *)0)->name), form               \
	}
	FIELD(dst_mac, MAC),
	FIELD(src_mac, MAC),
	FIELD(ether_type, HEXADECIMAL),
	FIELD(vlan_tag, DECIMAL),
	FIELD(src_ip, ADDRESS),
	FIELD(dst_ip, ADDRESS),
	FIELD(protocol, DECIMAL),
	FIELD(tos, HEXADECIMAL),
	FIELD(ttl, DECIMAL),
	FIELD(ip_flags, DECIMAL),
	FIELD(src_port, DECIMAL),
	FIELD(dst_port, DECIMAL),
	FIELD(flow_label, HEXADECIMAL),
#undef FIELD
};

static void add_value(struct sv_why *words, const struct field *field, const uint8_t *bytes, size_t size, bool is_mask)
{
	char address[INET6_ADDRSTRLEN];
	uint32_t number = 0;

	if (field->form == ADDRESS) {
		sv_why_add(words, "%s", inet_ntop(size == 4 ? AF_INET : AF_INET6, bytes, address, sizeof(address)));
	} else if (field->form == MAC) {
		for (size_t i = 0; i < size; i++)
			sv_why_add(words, "%s%02x", i ? ":" : "", bytes[i]);
	} else {
		for (size_t i = 0; i < size; i++)
			number = number << 8 | bytes[i];
		sv_why_add(words, is_mask || field->form == HEXADECIMAL ? "%#x" : "%u", number);
	}
}

static void add_field(struct sv_why *words, const struct sv_flow_rule *rule, const struct field *field)
{
	const uint8_t *mask = (const uint8_t *)&rule->mask + field->offset;
	size_t size = field->form == ADDRESS && (rule->value.layers & SV_LAYER_IPV4) ? 4 : field->size;
	uint8_t any = 0, all = 0xff;

	for (size_t i = 0; i < size; i++) {
		any |= mask[i];
		all &= mask[i];
	}
	if (!any)
		return;
	sv_why_add(words, " %s ", field->name);
	add_value(words, field, (const uint8_t *)&rule->value + field->offset, size, false);
	if (all != 0xff) {
		sv_why_add(words, "/");
		add_value(words, field, mask, size, true);
	}
}

void sv_flow_rule_describe(const struct sv_flow_rule *rule, char *text, size_t size)
{
	static const char *const types[] = { "", " all_default", " mc_default", " sniffer" };
	uint32_t layers = rule->value.layers;
	struct sv_why words = { 0 };

	sv_why_add(&words, "%s%s%s%s", types[rule->type], rule->egress ? " egress" : "",
		   layers & SV_LAYER_IPV4   ? " ipv4"
		   : layers & SV_LAYER_IPV6 ? " ipv6"
					    : "",
		   layers & SV_LAYER_TCP   ? " tcp"
		   : layers & SV_LAYER_UDP ? " udp"
					   : "");
	for (size_t i = 0; i < SV_COUNT(fields) && rule->type == IBV_FLOW_ATTR_NORMAL; i++)
		add_field(&words, rule, &fields[i]);
	sv_why_add(&words, "%s%s%s", words.text[0] ? "" : " any", rule->dont_trap ? " dont_trap" : "",
		   rule->drop ? " drop" : "");
	snprintf(text, size, "%.*s", (int)size - 1, words.text + 1);
}
