/*
  * Sleeping on a ring, as in sv_peer_announce() of src/link/shm/frame_write.h, fall_asleep() of src/datapath/thread.c and
 * spin() of src/datapath/wait.c. Each shard has a sleep word of its own, so one shard stands for all. The reading
 * process has a progress thread, and a program that may poll, spin while it waits for an event, or never call again.
 *
 * Claim: when nothing more can happen, every frame has been read.
 *
 * must fail: NO_SENDER_FENCE NO_SLEEPER_FENCE NO_LAST_LOOK NO_WAITER_FENCE NO_WAITER_LOOK NO_NEW_SLEEP_NUMBER
 */
#define WRITTEN 0 /* stands for the stamps */
#define SLEEP 1
#define WORDS 2
#include "memory.pml"

#define SENDER 0
#define READER 1 /* the lock makes both of its threads one processor */
#define FRAMES 2

bool doorbell, alarm, locked;
bool asleep, waiting;
byte sleep_number, taken;

/* The holder before has released it with a store, which is behind all its others. */
inline lock()
{
	atomic { !locked && buffered[READER] == 0 -> locked = true }
}

inline publish_sleep()
{
	if
	:: sleep_number % 2 != (asleep && !waiting) ->
#ifndef NO_NEW_SLEEP_NUMBER
		sleep_number++;
#else
		sleep_number = 1 - sleep_number;
#endif
		store(READER, SLEEP, sleep_number)
	:: else
	fi
}

inline receive()
{
	load(READER, WRITTEN, taken)
}

proctype sender()
{
	byte frame, seen, rung;

	for (frame : 1 .. FRAMES) {
		store(SENDER, WRITTEN, frame);
#ifndef NO_SENDER_FENCE
		fence(SENDER);
#endif
		load(SENDER, SLEEP, seen);
		if
		:: seen % 2 == 1 && seen != rung -> rung = seen; doorbell = true
		:: else
		fi;
		if
		:: break /* this frame may be the last */
		:: skip
		fi
	}
}

proctype thread()
{
	byte before;

	lock();
	do
	:: asleep = false;
		publish_sleep();
		receive();
		before = taken;
		asleep = true;
		publish_sleep();
#ifndef NO_SLEEPER_FENCE
		fence(READER);
#endif
#ifndef NO_LAST_LOOK
		receive();
#endif
		if
		:: taken != before
		:: else ->
			locked = false;
end:			atomic { doorbell || alarm -> doorbell = false; alarm = false };
			lock()
		fi
	od
}

proctype program()
{
	byte calls, written;

	for (calls : 1 .. 2) {
		if
		:: break
		:: lock(); /* a poll */
			receive();
			locked = false
		:: lock(); /* a spin before blocking, during which senders need not ring */
			waiting = true;
			publish_sleep();
			receive();
			locked = false;
			lock();
			receive();
			waiting = false;
			publish_sleep();
#ifndef NO_WAITER_FENCE
			fence(READER);
#endif
#ifndef NO_WAITER_LOOK
			load(READER, WRITTEN, written);
			if
			:: asleep && written != taken -> receive()
			:: asleep && written != taken -> asleep = false; publish_sleep(); alarm = true
			:: else
			fi;
#endif
			locked = false
		fi
	}
}

init {
	atomic {
		run drain(SENDER);
		run drain(READER);
		run sender();
		run thread();
		run program()
	};
	timeout;
	assert(taken == memory[WRITTEN])
}
