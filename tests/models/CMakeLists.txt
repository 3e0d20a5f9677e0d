# Spin models of the protocols that processes and threads run on shared words.
foreach(model groups revoke wakeup)
  sv_script_test(model_${model} check.sh ARGS ${model}.pml LABELS outside)
endforeach()
