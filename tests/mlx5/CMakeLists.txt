# The root of the portable builds has no libmlx5 to link to.
if(CMAKE_CROSSCOMPILING)
  return()
endif()

find_library(SYSTEM_MLX5 mlx5 REQUIRED)

sv_program(mlx5_cases SOURCES driver.c error_test.c object_test.c tag_test.c transfer_test.c ../diag/said.c
  LIBRARIES api_harness ${SYSTEM_MLX5})
sv_test(mlx5_rings COMMAND softverbs run --mlx5 -- $<TARGET_FILE:mlx5_cases>)
sv_script_test(mlx5_roce roce.sh)
sv_script_test(mlx5_launcher launcher.sh)
