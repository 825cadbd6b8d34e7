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
target_compile_definitions(test_api PRIVATE EXAMPLE_MODEL="${example_model}")
foreach(allocator malloc calloc realloc aligned_alloc posix_memalign mmap)
  target_link_options(test_api PRIVATE LINKER:--wrap=${allocator})
endforeach()

# The tests of the command load it.
add_library(nvtx_profiler MODULE nvtx_profiler.c)
set_target_properties(nvtx_profiler PROPERTIES C_VISIBILITY_PRESET default)

# The example takes the shared library, which so proves that it exports the API.
add_executable(classify ${PROJECT_SOURCE_DIR}/examples/classify.c)
target_link_libraries(classify PRIVATE kiln_shared)
add_test(NAME example COMMAND classify ${example_model})
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "The digit is 4,")
