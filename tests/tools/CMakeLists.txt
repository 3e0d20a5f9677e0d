# Real programs, as their users run them.
foreach(tools pingpong perftest perftest_sizes xrc)
  sv_script_test(tools_${tools} ${tools}.sh TIMEOUT 300 LABELS outside)
endforeach()
sv_script_test(tools_xrc_two_hosts xrc.sh ARGS two-hosts LABELS outside)
sv_script_test(pyverbs pyverbs.sh TIMEOUT 300 LABELS outside)
sv_script_test(pyverbs_roce pyverbs.sh ARGS --roce TIMEOUT 300 LABELS outside)
add_library(own_tmp MODULE own_tmp.c)
