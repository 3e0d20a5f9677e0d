#!/bin/bash
# ls, top and doctor, on a process with a hostile name, running and stopped.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

fits() {
	! LC_ALL=C.UTF-8 grep -E '.{81}' "$1.log" || sv_fail "$1 is wider than 80 columns"
}

sv_run empty softverbs ls
sv_expect empty '^No process'
sv_start wrong softverbs ls --jsno
sv_finish wrong 2

sv_start subject softverbs run -- "$SV_BUILD/tests/diag/diag_subject" busy $'a\e[2J"\n) é\xff'
sv_wait_for test -s subject.log
read -r qp rkey address <subject.log
pid=${sv_pids[subject]}
shown='a\\x1b\[2J"\\x0a\) é\\xff'

sv_run top softverbs top --interval 0.5
sv_expect top "^ +$pid( +[0-9.]+){2} +[1-9][0-9]* .*  a.x1b.2J\".x0a\) é\$"
sv_refute top $'\e'
fits top

echo "q ends top, which leaves the terminal as it was; so does Ctrl-C"
python3 - <<-'EOF'
	import os, pty, select, termios
	for key, status in (b"q", 0), (b"\x03", -2):
	    pid, terminal = pty.fork()
	    if pid == 0:
	        os.execvp("softverbs", ["softverbs", "top", "--interval", "0.05"])
	    seen = b""
	    while b"so far" not in seen:
	        seen += os.read(terminal, 4096)
	    assert not termios.tcgetattr(terminal)[3] & termios.ICANON
	    os.write(terminal, b"x" + key)
	    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
	        if select.select([terminal], [], [], 0.05)[0]:
	            try:
	                os.read(terminal, 4096)
	            except OSError:
	                pass
	    assert os.waitstatus_to_exitcode(ended[1]) == status, ended
	    assert termios.tcgetattr(terminal)[3] & termios.ICANON
EOF

check_listing() {
	sv_run text softverbs ls
	sv_expect text "^pid $pid  $shown$1\$"
	sv_expect text "^  QP +$qp +RC +RTS +$qp +[01] +4 +3 +8 .* $pid "
	sv_expect text "^  CQ +[0-9]+ +[01] +31\$"
	sv_expect text "^  MR .* $rkey .* $address +8192 +LOCAL_WRITE\|REMOTE_WRITE\$"
	sv_expect text "^  LISTEN +7471 +TCP +5 +127.0.0.1\$"
	sv_refute text $'\e'
	fits text
	softverbs ls --json >listing.json
	python3 - "$pid" "$qp" "$rkey" <<-'EOF'
		import json, sys
		listing = json.load(open("listing.json", encoding="ascii"))
		(process,) = listing["processes"]
		assert process["pid"] == int(sys.argv[1]) and process["name"] == 'a\\x1b[2J"\\x0a) \u00e9\\xff', process
		(qp,) = process["qps"]
		assert qp["qp_num"] == qp["dest_qp_num"] == int(sys.argv[2]) and qp["state"] == "RTS" and qp["rq_used"] == 3, qp
		assert process["mrs"][0]["rkey"] == sys.argv[3] and process["listeners"][0]["port"] == 7471, process
		assert listing["counters"]["tx_bytes"] > 0
	EOF
}

check_listing ''
kill -STOP "$pid"
sv_wait_for grep -q '^State:.T' "/proc/$pid/status"
check_listing '  \(stopped\)'
kill -CONT "$pid"
! sv_has_ended subject || sv_fail "looking disturbed the program"
sv_stop subject
sv_run gone softverbs ls
sv_expect gone '^No process'

sv_run doctor softverbs doctor
sv_expect doctor '^(ok|note) +same-host path +shared-memory rings'
sv_expect doctor '^ok +self-test +passed'
sv_expect doctor '^ok +shell '
sv_start broken env SOFTVERBS_FABRIC=/proc/none softverbs doctor
sv_finish broken 1
sv_expect broken '^FAIL +fabric +cannot use /proc/none'
sv_expect broken '^FAIL +self-test '
