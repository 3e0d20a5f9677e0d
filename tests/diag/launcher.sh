#!/bin/bash
# The debugging options as the launcher sees them: refusals before the command starts, the seed, and the exit status.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

subject=$SV_BUILD/tests/diag/diag_subject

refused() {
	local pattern=$1
	shift
	sv_start refusal softverbs run "$@" -- touch started
	sv_finish refusal 2
	sv_expect refusal "^softverbs: $pattern"
	[[ $(wc -l <refusal.log) == 1 && ! -e started ]] || sv_fail "$* was not refused with one line"
}

refused "--fault: bad fault 'drop=5'" --fault delay=2ms --fault drop=5
refused "--fault: bad fault 'ibv_reg_mrs=ENOMEM@3'" --fault ibv_reg_mrs=ENOMEM@3
refused "--profile: no profile or file named 'mlx6'.*e810, mlx4, mlx5, pvrdma, rxe" --profile mlx6
printf 'max_qp = 5\nmax_sges = 2\n' >typo.conf
refused "--profile: .*typo.conf: line 2: unknown key 'max_sges'" --profile typo.conf
refused "--pcap: cannot capture to /nonexistent/x.pcap" --pcap /nonexistent/x.pcap

sv_run chosen softverbs run --fault drop=1% -- softverbs run -- printenv SOFTVERBS_SEED
sv_expect chosen "^softverbs: .* --seed $(tail -n 1 chosen.log)\$"
[[ $(wc -l <chosen.log) == 2 ]] || sv_fail "a nested run chose a seed of its own"
sv_run given softverbs run --fault drop=1% --seed 5 -- true
sv_refute given .

sv_run lucky softverbs run -- "$subject" lucky
sv_refute lucky '^softverbs: '
sv_start strict softverbs run --strict -- sh -c "$subject lucky; true"
sv_finish strict 1
sv_expect strict '^softverbs: +#[0-9] (send_too_soon|main) \(.*diag_subject\+0x'
sv_run warned softverbs run --strict -- "$subject" untidy
sv_expect warned '^softverbs: .*strict warning: objects were left at exit'

# A copy of the installed layout finds its own profiles.
mkdir moved
cp -r "$SV_BUILD"/{bin,lib,share} moved
echo 'max_qp_wr = 2' >moved/share/softverbs/profiles/tiny.profile
sv_start tiny moved/bin/softverbs run --profile tiny -- "$subject" untidy
sv_finish tiny 1
sv_expect tiny '^softverbs: .*max_send_wr is 4; max_qp_wr is 2'
