# Objects also hold ordinary code, so that tests link quickly and without the optimiser.
function(sv_optimise_across_files target)
  if(SOFTVERBS_LTO AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    target_compile_options(${target} PRIVATE -flto -ffat-lto-objects)
    target_link_options(${target} PRIVATE -flto -flto-partition=one)
    set_property(TARGET ${target} PROPERTY SV_LTO ON)
  endif()
endfunction()

# sv_folder(NAME DEPENDENCY...): the static library sv_NAME, made of every C file in that folder.
function(sv_folder name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  if(sources)
    add_library(sv_${name} STATIC ${sources})
    target_link_libraries(sv_${name} PUBLIC ${ARGN})
    sv_optimise_across_files(sv_${name})
  else()
    add_library(sv_${name} INTERFACE)
    target_link_libraries(sv_${name} INTERFACE ${ARGN})
  endif()
endfunction()

# The optimiser does not see symbols that are defined in assembly.
set_source_files_properties(base/copy.c os/restartable.c PROPERTIES COMPILE_OPTIONS -fno-lto)

sv_folder(base)
sv_folder(packet sv_base ${DEFLATE_STATIC})
sv_folder(core sv_base)
sv_folder(engine sv_core sv_packet)
sv_folder(cm sv_packet)
sv_folder(os sv_base Threads::Threads)
sv_folder(link sv_packet sv_os)
sv_folder(diag sv_core sv_packet sv_os)
sv_folder(runtime sv_engine sv_cm sv_link sv_diag)

include(${PROJECT_SOURCE_DIR}/cmake/products.cmake)
