/*
 * Copies that survive a fault. On x86-64 they are leaf routines between two labels, so recovery is a jump to a
 * `return false`: it costs nothing until it happens, and no sanitizer's memcpy sees the device's stores as a race.
 * Elsewhere each call leaves a recovery point for its thread.
 */
#include "base/copy.h"

#include <setjmp.h>
#include <stdatomic.h>
#include <string.h>
#include <ucontext.h>

#if defined(__x86_64__) && !defined(SV_PORTABLE_COPY)

#define ROUTINE(name) ".globl " name "\n.hidden " name "\n.type " name ", @function\n.p2align 4\n" name ":\n"
#define LABEL(name) ".globl " name "\n.hidden " name "\n" name ":\n"
#define SUCCEED "mov $1, %eax\nret\n"

/* clang-format off */
__asm__(".pushsection .text\n.cfi_startproc\n"
	LABEL("sv_copy_begin")
	ROUTINE("sv_copy")
	"cmp $16, %rdx\nja 3f\n"
	"cmp $8, %rdx\njb 1f\n"
	"mov (%rsi), %rax\nmov -8(%rsi,%rdx), %rcx\n"			/* 8 to 16 bytes */
	"je 0f\nmov %rax, (%rdi)\n"
	"0: mov %rcx, -8(%rdi,%rdx)\n" SUCCEED
	"1: cmp $4, %rdx\njb 2f\n"
	"mov (%rsi), %eax\nmov -4(%rsi,%rdx), %ecx\n"			/* 4 to 7 */
	"je 0f\nmov %eax, (%rdi)\n"
	"0: mov %ecx, -4(%rdi,%rdx)\n" SUCCEED
	"2: test %rdx, %rdx\njz 0f\n"					/* 0 to 3 */
	"movzbl (%rsi), %eax\nmov %al, (%rdi)\ninc %rsi\ninc %rdi\ndec %rdx\njmp 2b\n"
	"0:" SUCCEED
	"3: lea -16(%rdi,%rdx), %r8\nmovups -16(%rsi,%rdx), %xmm4\n"	/* the last 16 bytes go last */
	"cmp $32, %rdx\nja 7f\nmovups (%rsi), %xmm0\nmovups %xmm0, (%rdi)\nmovups %xmm4, (%r8)\n" SUCCEED
	"7: cmp $2048, %rdx\njb 5f\n"
	/* On AMD, `rep movsb` is twenty times slower when the destination is just ahead of the source within a page. */
	"lea -1(%rdi), %rax\nsub %rsi, %rax\ntest $0xfe0, %eax\njz 5f\n"
	"lea -1(%rdx), %rcx\nand $-16, %rcx\nrep movsb\n"
	"movups %xmm4, (%r8)\n" SUCCEED
	"4: movups (%rsi), %xmm0\nmovups 16(%rsi), %xmm1\nmovups 32(%rsi), %xmm2\nmovups 48(%rsi), %xmm3\n"
	"movups %xmm0, (%rdi)\nmovups %xmm1, 16(%rdi)\nmovups %xmm2, 32(%rdi)\nmovups %xmm3, 48(%rdi)\n"
	"add $64, %rsi\nadd $64, %rdi\nsub $64, %rdx\n"
	"5: cmp $64, %rdx\nja 4b\n"
	"6: cmp $16, %rdx\njbe 0f\n"
	"movups (%rsi), %xmm0\nmovups %xmm0, (%rdi)\nadd $16, %rsi\nadd $16, %rdi\nsub $16, %rdx\njmp 6b\n"
	"0: movups %xmm4, (%r8)\n" SUCCEED
	ROUTINE("sv_copy_non_temporal")
	"jmp 1f\n"
	"0: movups (%rsi), %xmm0\nmovups 16(%rsi), %xmm1\nmovups 32(%rsi), %xmm2\nmovups 48(%rsi), %xmm3\n"
	"movntps %xmm0, (%rdi)\nmovntps %xmm1, 16(%rdi)\nmovntps %xmm2, 32(%rdi)\nmovntps %xmm3, 48(%rdi)\n"
	"add $64, %rsi\nadd $64, %rdi\nsub $64, %rdx\n"
	"1: cmp $64, %rdx\njae 0b\n"
	"sfence\njmp sv_copy\n"						/* the rest of a line */
	ROUTINE("sv_copy_fetch_add")
	"lock xadd %rsi, (%rdi)\nmov %rsi, (%rdx)\n" SUCCEED
	ROUTINE("sv_copy_compare_swap")
	"mov %rsi, %rax\nlock cmpxchg %rdx, (%rdi)\nmov %rax, (%rcx)\n" SUCCEED
	LABEL("sv_copy_failed")
	"xor %eax, %eax\nret\n"
	".cfi_endproc\n.popsection\n");
/* clang-format on */

extern const char sv_copy_begin[], sv_copy_failed[];

bool sv_copy_recover(void *ucontext)
{
	greg_t *at = &((ucontext_t *)ucontext)->uc_mcontext.gregs[REG_RIP];

	if ((uintptr_t)*at < (uintptr_t)sv_copy_begin || (uintptr_t)*at >= (uintptr_t)sv_copy_failed)
		return false;
	*at = (greg_t)sv_copy_failed;
	return true;
}

#else

static _Thread_local sigjmp_buf *volatile recovery __attribute__((tls_model("initial-exec")));

#define GUARDED(statement)                                                                                             \
	do {                                                                                                           \
		sigjmp_buf point;                                                                                      \
		if (sigsetjmp(point, 0))                                                                               \
			return false;                                                                                  \
		recovery = &point;                                                                                     \
		atomic_signal_fence(memory_order_seq_cst);                                                             \
		statement;                                                                                             \
		atomic_signal_fence(memory_order_seq_cst);                                                             \
		recovery = NULL;                                                                                       \
		return true;                                                                                           \
	} while (0)

/* The tail has a constant size, and so is one store: a memcpy of any other length may store its end first. */
static sv_noinline void copy_in_order(char *to, const char *from, size_t length)
{
	size_t tail = length >= 8 ? 8 : length >= 4 ? 4 : length != 0, body = length - tail;

	if (body)
		memcpy(to, from, body);
	atomic_thread_fence(memory_order_release);
	if (tail == 8)
		memcpy(to + body, from + body, 8);
	else if (tail == 4)
		memcpy(to + body, from + body, 4);
	else if (tail)
		to[body] = from[body];
}

bool sv_copy(void *to, const void *from, size_t length)
{
	GUARDED(copy_in_order(to, from, length));
}

bool sv_copy_non_temporal(void *to, const void *from, size_t length)
{
	return sv_copy(to, from, length);
}

bool sv_copy_fetch_add(uint64_t *word, uint64_t add, uint64_t *old)
{
	GUARDED(*old = __atomic_fetch_add(word, add, __ATOMIC_SEQ_CST));
}

bool sv_copy_compare_swap(uint64_t *word, uint64_t compare, uint64_t swap, uint64_t *old)
{
	GUARDED(*old = __sync_val_compare_and_swap(word, compare, swap));
}

bool sv_copy_recover(void *ucontext)
{
	sigjmp_buf *point = recovery;

	(void)ucontext;
	if (!point)
		return false;
	recovery = NULL;
	siglongjmp(*point, 1);
}

#endif

/* The complement of SV_NOWHERE is NULL. */
static sv_cold bool copy_without_address(const struct iovec *piece, void *local, bool to_piece)
{
	const struct sv_foreign_memory *memory = (const void *)~(uintptr_t)piece->iov_base;

	if (memory)
		return memory->copy(memory, local, piece->iov_len, to_piece);
	if (!to_piece)
		memset(local, 0, piece->iov_len);
	return true;
}

bool sv_copy_gather(void *to, const struct iovec *pieces, unsigned count)
{
	char *at = to;

	for (unsigned i = 0; i < count; at += pieces[i++].iov_len) {
		if (sv_is_address(pieces[i].iov_base) ? !sv_copy(at, pieces[i].iov_base, pieces[i].iov_len)
						      : !copy_without_address(&pieces[i], at, false))
			return false;
	}
	return true;
}

bool sv_copy_scatter(const struct iovec *pieces, unsigned count, const void *from)
{
	const char *at = from;

	for (unsigned i = 0; i < count; at += pieces[i++].iov_len)
		if (sv_is_address(pieces[i].iov_base) ? !sv_copy(pieces[i].iov_base, at, pieces[i].iov_len)
						      : !copy_without_address(&pieces[i], (void *)at, true))
			return false;
	return true;
}
