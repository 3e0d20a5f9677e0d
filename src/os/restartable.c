/* The restartable sequences, in assembly because the kernel must know where each begins and ends. */
#include "os/restartable.h"

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)

#include <sys/rseq.h>
#include <ucontext.h>

/* clang-format off */
#define TEXT(number) #number
#define NUMBER(macro) TEXT(macro)

#define ROUTINE(name) ".globl " name "\n.hidden " name "\n.type " name ", @function\n.p2align 4\n" name ":\n"

/* Tells the kernel, through this thread's struct rseq, of a struct rseq_cs that spans from label 8 to label 9. */
#define BEGIN(allowed) \
	".pushsection .data.rel.ro, \"aw\"\n.balign 32\n" \
	"7: .long 0, 0\n.quad 8f, 9f - 8f, sv_restartable_failed\n.popsection\n" \
	"mov __rseq_offset@GOTPCREL(%rip), %r10\nmov (%r10), %r10\n" \
	"lea 7b(%rip), %r11\nmov %r11, %fs:8(%r10)\n" \
	"8: cmpq $0, (" allowed ")\nje sv_restartable_failed\n"
#define END "9:\n"
#define SUCCEED "mov $1, %eax\nret\n"

/*
 * Copies whole cache lines while %rcx has them. `rep movsb` is the fastest for a long run, except on AMD processors
 * when the destination is just ahead of the source within a page: there it is twenty times slower.
 */
#define LINES \
	"cmp $64, %rcx\njb 6f\ncmp $2048, %rcx\njb 5f\n" \
	"lea -1(%rdi), %r10\nsub %rsi, %r10\ntest $0xfe0, %r10\njz 5f\n" \
	"rep movsb\njmp 6f\n" \
	"5: movups (%rsi), %xmm0\nmovups 16(%rsi), %xmm1\nmovups 32(%rsi), %xmm2\nmovups 48(%rsi), %xmm3\n" \
	"movups %xmm0, (%rdi)\nmovups %xmm1, 16(%rdi)\nmovups %xmm2, 32(%rdi)\nmovups %xmm3, 48(%rdi)\n" \
	"add $64, %rsi\nadd $64, %rdi\nsub $64, %rcx\ncmp $64, %rcx\njae 5b\n6:\n"

/* Copies in words, none of which reaches the last byte, and then the last word. */
#define COPY(bulk, size, word) \
	BEGIN("%r8") \
	"lea -" size "(%rsi,%rdx), %r11\nlea -" size "(%rdi,%rdx), %r9\nlea -" size "(%rdx), %rcx\n" \
	bulk "jrcxz 0f\n" \
	"4: mov (%rsi), " word "\nmov " word ", (%rdi)\n" \
	"add $" size ", %rsi\nadd $" size ", %rdi\nsub $" size ", %rcx\njg 4b\n" \
	"0: mov (%r11), " word "\nmov " word ", (%r9)\n" \
	END SUCCEED

__asm__(".pushsection .text\n.cfi_startproc\n"
	ROUTINE("sv_restartable_copy")
	"mov %rcx, %r8\ncmp $8, %rdx\njb 1f\n"
	COPY(LINES, "8", "%rax")
	"1: cmp $4, %rdx\njb 2f\n"
	COPY("", "4", "%eax")
	"2: cmp $2, %rdx\njb 3f\n"
	COPY("", "2", "%ax")
	"3:\n"
	COPY("", "1", "%al")
	ROUTINE("sv_restartable_fetch_add")
	BEGIN("%rcx") "lock xadd %rsi, (%rdi)\n" END
	"mov %rsi, (%rdx)\n" SUCCEED
	ROUTINE("sv_restartable_compare_swap")
	"mov (%rdx), %rax\n"
	BEGIN("%rcx") "lock cmpxchg %rsi, (%rdi)\n" END
	"mov %rax, (%rdx)\n" SUCCEED
	".byte 0x0f, 0xb9, 0x3d\n.long " NUMBER(RSEQ_SIG) "\n" /* the kernel wants this signature, here inside a ud1 */
	".globl sv_restartable_failed\n.hidden sv_restartable_failed\nsv_restartable_failed:\n"
	"xor %eax, %eax\nret\n"
	".cfi_endproc\n.popsection\n");
/* clang-format on */

_Static_assert(offsetof(struct rseq, rseq_cs) == 8, "the place that BEGIN stores to");

extern const char sv_restartable_failed[];

bool sv_restartable_works(void)
{
	return __rseq_size != 0;
}

/* The kernel has restarted the sequence before it calls the handler. */
bool sv_restartable_recover(const void *ucontext)
{
	return ((const ucontext_t *)ucontext)->uc_mcontext.gregs[REG_RIP] == (greg_t)sv_restartable_failed;
}

#else

bool sv_restartable_works(void)
{
	return false;
}

bool sv_restartable_copy(sv_unused void *to, sv_unused const void *from, sv_unused size_t length,
			 sv_unused const _Atomic uintptr_t *allowed)
{
	return false;
}

bool sv_restartable_fetch_add(sv_unused uint64_t *word, sv_unused uint64_t add, sv_unused uint64_t *old,
			      sv_unused const _Atomic uintptr_t *allowed)
{
	return false;
}

bool sv_restartable_compare_swap(sv_unused uint64_t *word, sv_unused uint64_t swap, sv_unused uint64_t *old,
				 sv_unused const _Atomic uintptr_t *allowed)
{
	return false;
}

bool sv_restartable_recover(sv_unused const void *ucontext)
{
	return false;
}

#endif
