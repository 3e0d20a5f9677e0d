/* `softverbs ls`: prints the fabric's processes and their objects, one row at a time, since there may be millions. */
#include <getopt.h>

#include "cli/cli.h"
#include "cli/ls_rows.h"
#include "cli/onlooker.h"

static const char usage[] = "Usage: softverbs ls [--json] [--fabric NAME-OR-DIR]\n"
			    "List a fabric's processes, with their QPs, CQs, SRQs, MRs, listeners and flows.\n";

static const char *const counter_names[] = {
#define NAME(identifier, name, meaning) name,
	SV_COUNTERS(NAME)
#undef NAME
};

/* A line of text being printed. */
struct line {
	int used;
	int column; /* where the next cell belongs; after one that was too wide it comes later */
};

static void print_word(struct line *line, int gap, const char *word, int length)
{
	int start = (int)sv_max(line->column, line->used + gap);

	if (start + length > SV_CLI_COLUMNS) {
		putchar('\n');
		line->used = 0;
		start = (int)sv_min(line->column, SV_CLI_COLUMNS - sv_min(length, SV_CLI_COLUMNS));
	}
	printf("%*s%.*s", start - line->used, "", length, word);
	line->used = start + length;
}

/* A list of flags loses their common prefix, and goes on in the next line if it must. */
static void print_cell(struct line *line, const char *text, int width)
{
	static const char prefix[] = "IBV_ACCESS_";

	for (int gap = 1; *text; gap = 0) {
		if (strncmp(text, prefix, strlen(prefix)) == 0)
			text += strlen(prefix);
		int length = (int)strcspn(text, "|");

		length += text[length] == '|';
		print_word(line, gap, text, length);
		text += length;
	}
	line->column += width + 1;
}

/* With no row, the headings. */
static void print_text_row(const struct sv_ls_table *table, const json_t *row)
{
	struct line line = { .column = 2 };

	print_cell(&line, row ? table->label : "", (int)strlen(table->label));
	for (const struct sv_ls_column *column = table->columns; column->key; column++) {
		const json_t *value = json_object_get(row, column->key);
		char number[24] = "-";

		if (json_is_integer(value))
			snprintf(number, sizeof(number), "%" JSON_INTEGER_FORMAT, json_integer_value(value));
		if (row)
			print_cell(&line, json_is_string(value) ? json_string_value(value) : number, column->width);
		else
			print_cell(&line, column->heading ? column->heading : column->key, column->width);
	}
	putchar('\n');
}

/* Takes the value. Without `braces`, only its members are printed. */
static void print_json(const char *before, json_t *value, bool braces)
{
	fputs(before, stdout);
	json_dumpf(value, stdout, JSON_ENSURE_ASCII | JSON_ENCODE_ANY | (braces ? 0 : JSON_EMBED));
	json_decref(value);
}

/* For a QP that is connected on this fabric, the number's slot names the process. */
static void add_peer_pid(const struct sv_member *member, json_t *row)
{
	const char *link = json_string_value(json_object_get(row, "link"));
	uint32_t dest_qp = (uint32_t)json_integer_value(json_object_get(row, "dest_qp_num"));
	pid_t pid = link && strcmp(link, "local") == 0 ? sv_fabric_pid(member->fabric, sv_slot_of(dest_qp)) : 0;

	if (json_object_get(row, "link"))
		json_object_set_new(row, "peer_pid", pid > 0 ? json_integer(pid) : json_null());
}

static void print_table(const struct sv_member *member, const struct sv_public *public, const struct sv_ls_table *table,
			bool as_json)
{
	uint32_t size = public ? table->size(public) : 0;
	bool first = true;

	if (as_json)
		printf(",\n   \"%s\": [", table->key);
	for (uint32_t i = 0; i < size; i++) {
		json_t *row = table->row(public, i);

		if (!row)
			continue;
		add_peer_pid(member, row);
		if (!as_json && first)
			print_text_row(table, NULL);
		if (as_json)
			print_json(first ? "\n    " : ",\n    ", json_incref(row), true);
		else
			print_text_row(table, row);
		json_decref(row);
		first = false;
	}
	if (as_json)
		putchar(']');
}

static void print_process(const struct sv_member *member, bool as_json, bool first)
{
	const struct sv_public *public = sv_member_map(member);
	bool stopped = member->state == 'T' || member->state == 't';

	if (as_json)
		print_json(first ? "\n  {" : ",\n  {",
			   json_pack("{si ss si sb sb}", "pid", (int)member->pid, "name", member->name, "slot",
				     (int)member->slot, "stopped", stopped, "readable", public != NULL),
			   false);
	else
		printf("%spid %d  %s%s%s\n", first ? "" : "\n", (int)member->pid, member->name,
		       stopped ? "  (stopped)" : "", public ? "" : "\n  (its objects cannot be read from here)");
	for (size_t i = 0; i < SV_LS_TABLES; i++)
		print_table(member, public, &sv_ls_tables[i], as_json);
	if (as_json)
		putchar('}');
	if (public)
		sv_member_unmap(public);
}

static void print_counters(const struct sv_onlooker *onlooker)
{
	uint64_t counts[SV_COUNTERS_USED];
	json_t *counters = json_object();

	sv_onlooker_count(onlooker, 0, 0, counts);
	for (size_t i = 0; i < SV_COUNTERS_USED; i++)
		json_object_set_new(counters, counter_names[i], json_integer((json_int_t)counts[i]));
	print_json("],\n \"counters\": ", counters, true);
}

static void print_fabric(struct sv_onlooker *onlooker, bool as_json)
{
	struct sv_member member = { 0 };
	bool first = true;

	if (as_json)
		fputs("{\"processes\": [", stdout);
	for (; sv_onlooker_next(onlooker, &member); first = false)
		print_process(&member, as_json, first);
	if (as_json) {
		print_counters(onlooker);
		puts("}");
	} else if (first) {
		printf("No process is using the fabric in %s.\n", onlooker->parts[0].path);
	}
}

int sv_cli_ls(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "fabric", required_argument, NULL, 'f' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	static struct sv_onlooker onlooker;
	const char *fabric = NULL;
	bool as_json = false;
	int status = 0;

	for (int code; (code = sv_cli_option(argc, argv, "+:h", options, usage, &status));) {
		if (code == SV_OPTION_STOP)
			return status;
		if (code == 'j')
			as_json = true;
		else
			fabric = optarg;
	}
	status = sv_onlooker_open(&onlooker, fabric);
	if (!status)
		print_fabric(&onlooker, as_json);
	sv_onlooker_close(&onlooker);
	return status;
}
