sv_fuzz_target(mlx5 SOURCES mlx5.c LIBRARIES sv_mlx5_wqe)
