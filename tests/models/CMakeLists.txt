# Spin models of the two protocols that processes run on shared words.
foreach(model revoke wakeup)
  sv_script_test(model_${model} check.sh ARGS ${model}.pml LABELS outside)
endforeach()
