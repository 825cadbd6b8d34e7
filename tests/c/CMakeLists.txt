# One program for each test_*.c. They link the static library, so they can reach its private layers.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE kiln_static ${CMOCKA_LIBRARY})
  add_test(NAME ${name} COMMAND ${name})
endforeach()

set(example_model ${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx)
foreach(name test_api test_calibration test_partition test_refit)
  target_compile_definitions(${name} PRIVATE EXAMPLE_MODEL="${example_model}")
endforeach()
foreach(allocator malloc calloc realloc aligned_alloc posix_memalign mmap)
  target_link_options(test_api PRIVATE LINKER:--wrap=${allocator})
endforeach()
foreach(function malloc calloc strdup posix_memalign mmap free munmap fsync)
  target_link_options(test_faults PRIVATE LINKER:--wrap=${function})
endforeach()
foreach(function open write fsync linkat rename)
  target_link_options(test_saves PRIVATE LINKER:--wrap=${function})
endforeach()
target_link_options(test_driver PRIVATE LINKER:--wrap=dlopen LINKER:--wrap=dlsym)

add_executable(concurrent_contexts concurrent_contexts.c)
target_link_libraries(concurrent_contexts PRIVATE kiln_static)
foreach(target cpu mock)
  add_test(NAME concurrent_contexts_${target} COMMAND concurrent_contexts ${target})
endforeach()

foreach(name concurrent_contexts test_driver test_faults test_saves)
  use_mocks(${name})
endforeach()

# The tests of the command load it.
add_library(nvtx_profiler MODULE nvtx_profiler.c)
set_target_properties(nvtx_profiler PROPERTIES C_VISIBILITY_PRESET default)

# tests/test_plugins.py loads these. They link nothing of ours.
add_library(frames MODULE ${PROJECT_SOURCE_DIR}/examples/plugin/frames.c)
add_library(odd_plugin MODULE odd_plugin.c)
foreach(plugin frames odd_plugin)
  target_include_directories(${plugin} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${plugin} PRIVATE m ${CMAKE_DL_LIBS})
endforeach()

# The example takes the shared library, which so proves that it exports the API.
add_executable(classify ${PROJECT_SOURCE_DIR}/examples/classify.c)
target_link_libraries(classify PRIVATE kiln_shared)
add_test(NAME example COMMAND classify ${example_model})
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "The digit is 4,")
