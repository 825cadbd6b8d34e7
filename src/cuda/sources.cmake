# Kernels are compiled on the user's machine, so the library carries their source.
file(GLOB kernel_files CONFIGURE_DEPENDS src/cuda/kernels/*.cu src/cuda/kernels/*.cuh)
list(APPEND kernel_files ${PROJECT_SOURCE_DIR}/src/base/minifloat.h)
set(embedded ${PROJECT_BINARY_DIR}/kernel_files.c)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} "-DFILES=${kernel_files}" -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${kernel_files} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  VERBATIM)
target_sources(kiln_objects PRIVATE ${embedded})
