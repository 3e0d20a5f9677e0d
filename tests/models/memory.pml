/*
 * Shared words as x86 shows them: a store waits in its processor's buffer, where only that processor sees it, until a
 * fence or until chance drains it. So a later load can pass an earlier store, which is what the fences are there for.
 *
 * Define WORDS before including this. There are two processors, 0 and 1.
 */
#define DEPTH 4

byte memory[WORDS];
byte buffered[2];
byte buffer_word[2 * DEPTH], buffer_value[2 * DEPTH];
hidden byte scan;

inline store(cpu, word, value)
{
	d_step {
		buffered[cpu] < DEPTH;
		buffer_word[cpu * DEPTH + buffered[cpu]] = word;
		buffer_value[cpu * DEPTH + buffered[cpu]] = value;
		buffered[cpu]++
	}
}

inline load(cpu, word, into)
{
	d_step {
		into = memory[word];
		for (scan : 1 .. buffered[cpu]) {
			if
			:: buffer_word[cpu * DEPTH + scan - 1] == word -> into = buffer_value[cpu * DEPTH + scan - 1]
			:: else
			fi
		};
		skip
	}
}

/* Also any locked instruction, and any entry to the kernel that reschedules. */
inline fence(cpu)
{
	buffered[cpu] == 0
}

proctype drain(byte cpu)
{
end:	do
	:: d_step {
		buffered[cpu] > 0;
		memory[buffer_word[cpu * DEPTH]] = buffer_value[cpu * DEPTH];
		for (scan : cpu * DEPTH .. cpu * DEPTH + DEPTH - 2) {
			buffer_word[scan] = buffer_word[scan + 1];
			buffer_value[scan] = buffer_value[scan + 1]
		};
		buffer_word[cpu * DEPTH + DEPTH - 1] = 0;
		buffer_value[cpu * DEPTH + DEPTH - 1] = 0;
		buffered[cpu]--
	}
	od
}
