# libmlx5.so.1, which only `softverbs run --mlx5` preloads. It has a folder to itself, so that no search path which
# leads to the other libraries finds it.
set(mlx5_dir ${SV_LIBRARY_DIR}/mlx5)
file(GLOB sources CONFIGURE_DEPENDS mlx5/*.c)
add_library(sv_libmlx5 SHARED ${sources})
set_target_properties(sv_libmlx5 PROPERTIES
  OUTPUT_NAME libmlx5.so.1 PREFIX "" SUFFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${mlx5_dir}
  INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON)
target_link_options(sv_libmlx5 PRIVATE LINKER:-z,nodelete,-z,relro,-z,now,-Bsymbolic-functions,--gc-sections)
sv_version_script(sv_libmlx5 ${CMAKE_CURRENT_SOURCE_DIR}/mlx5/libmlx5.map)
sv_optimise_across_files(sv_libmlx5)
target_link_libraries(sv_libmlx5 PRIVATE sv_libibverbs sv_os)
install(TARGETS sv_libmlx5 LIBRARY DESTINATION ${mlx5_dir})
add_dependencies(softverbs sv_libmlx5)

# The parser alone, for its fuzzer.
add_library(sv_mlx5_wqe STATIC EXCLUDE_FROM_ALL mlx5/wqe.c)
target_link_libraries(sv_mlx5_wqe PUBLIC sv_base)
