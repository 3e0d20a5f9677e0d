/*
 * Revoking a key while a peer copies under it, as in src/link/shm/direct.c. Holding peers off while pages move is the same
 * protocol, with the count of moves in the version's place.
 *
 * Safety: once revocation has returned, the peer does not touch the memory under the old version.
 * Progress: revocation returns even if the peer is stopped for ever, at any point.
 *
 * must fail: NO_COPIER_FENCE NO_OWNER_FENCE NO_SECOND_CHECK NO_CALLING_OFF NO_WAIT NO_RESTART WAIT_FOR_STOPPED
 */
#define VERSION 0
#define BUSY 1
#define AIM 2 /* the address in the hazard's iovec; 0 calls the copy off */
#define WORDS 3
#include "memory.pml"

#define COPIER 0
#define OWNER 1

byte revoked;   /* the latest version whose revocation has returned */
bool stopped;   /* the copier is not running */
bool in_kernel; /* it is inside the copying system call, which a stop lets finish */
bool finished;  /* the owner has revoked twice */
bool restart;   /* it has been off the processor since its restartable sequence began */

proctype copier() provided (!stopped)
{
	byte copies, version, seen;

	for (copies : 0 .. 1) {
		load(COPIER, VERSION, version);
		if
		:: version % 2 == 0 -> goto next
		:: else
		fi;
		store(COPIER, AIM, 1);
		store(COPIER, BUSY, 2 * copies + 1);
#ifndef NO_COPIER_FENCE
		fence(COPIER);
#endif
#ifndef NO_SECOND_CHECK
		load(COPIER, VERSION, seen);
#else
		seen = version;
#endif
		if
		:: seen != version
		:: seen == version -> /* cross-memory attach */
			in_kernel = true;
			load(COPIER, AIM, seen);
			assert(!seen || version > revoked);
			in_kernel = false
		:: seen == version -> /* a store to a mapped page */
			restart = false;
			load(COPIER, AIM, seen);
#ifndef NO_RESTART
			assert(restart || !seen || version > revoked)
#else
			assert(!seen || version > revoked)
#endif
		fi;
		store(COPIER, BUSY, 2 * copies + 2);
next:		skip
	}
}

/* Stops and resumes the copier at will. It may leave it stopped, and then the owner must still finish. */
proctype scheduler()
{
	do
	:: atomic { !stopped && !in_kernel && buffered[COPIER] == 0 -> stopped = true; restart = true }
	:: stopped -> stopped = false
	:: break
	od;
	timeout;
	assert(finished);
	stopped = false
}

proctype owner()
{
	byte version = 1, busy;

	do
	:: version > 3 -> break
	:: else ->
		store(OWNER, VERSION, version + 1);
#ifndef NO_OWNER_FENCE
		fence(OWNER);
#endif
		load(OWNER, BUSY, busy);
		if
		:: busy % 2 == 1 ->
#ifndef NO_CALLING_OFF
			store(OWNER, AIM, 0);
			fence(OWNER);
#endif
#if defined(WAIT_FOR_STOPPED)
			memory[BUSY] != busy
#elif !defined(NO_WAIT)
			memory[BUSY] != busy || stopped
#else
			skip
#endif
		:: else
		fi;
		revoked = version;
		version = version + 2;
		store(OWNER, VERSION, version)
	od;
	finished = true
}

init {
	atomic {
		memory[VERSION] = 1;
		run drain(COPIER);
		run drain(OWNER);
		run copier();
		run scheduler();
		run owner()
	}
}
