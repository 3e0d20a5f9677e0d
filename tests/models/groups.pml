/*
 * The grouping of shards under locks, as in src/datapath/locks.h and locks.c. Two threads post, each on a shard of its
 * own. The shards start under one lock, a collision divides them, and a control call may join them for good.
 *
 * Safety: a shard has one thread in it at a time, a control call included. Progress: every call returns.
 *
 * must fail: NO_SECOND_LOOK NO_LOCK_TO_DIVIDE FIRST_LOCK_ONLY NO_SECOND_LOOK_AT_DIVIDED
 */
#define SHARDS 2

bool locked[SHARDS];
byte leader[SHARDS];
byte inside[SHARDS];
bool divided, joined;

inline lock(shard)
{
	atomic { !locked[shard] -> locked[shard] = true }
}

inline regroup()
{
	to_be = (divided && !joined -> 1 : 0);
	leader[1] = to_be
}

/* The holder of a leader's lock moves the packets of its whole group. */
inline work(first, last)
{
	for (each : first .. last) {
		atomic { inside[each]++; assert(inside[each] == 1) }
	};
	for (each : first .. last) {
		inside[each]--
	}
}

inline note_collision()
{
	if
	:: !divided ->
#ifndef NO_LOCK_TO_DIVIDE
		lock(0);
#endif
#ifndef NO_SECOND_LOOK_AT_DIVIDED
		if
		:: !divided -> divided = true; regroup()
		:: else
		fi;
#else
		divided = true;
		leader[1] = 1;
#endif
#ifndef NO_LOCK_TO_DIVIDE
		locked[0] = false
#endif
	:: else
	fi
}

proctype poster(byte shard)
{
	byte calls, held, last, each, to_be;

	for (calls : 1 .. 2) {
		do
		:: held = leader[shard];
			if
			:: locked[held] -> note_collision()
			:: else
			fi;
			lock(held);
#ifndef NO_SECOND_LOOK
			if
			:: leader[shard] == held -> break
			:: else -> locked[held] = false
			fi
#else
			break
#endif
		od;
		last = (leader[1] == held -> 1 : held);
		assert(!joined || (held == 0 && last == 1));
		work(held, last);
		locked[held] = false
	}
}

proctype control()
{
		byte each, to_be;

	lock(0);
#ifndef FIRST_LOCK_ONLY
	lock(1);
#endif
	work(0, 1);
	if
	:: joined = true; regroup()
	:: skip
	fi;
#ifndef FIRST_LOCK_ONLY
	locked[1] = false;
#endif
	locked[0] = false
}

init {
	atomic {
		run poster(0);
		run poster(1);
		run control()
	}
}
