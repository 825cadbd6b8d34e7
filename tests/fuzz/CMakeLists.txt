# One libFuzzer program for each fuzz_*.c. See docs/fuzzing.md.
if(NOT KILN_BUILD_FUZZERS)
  # A build of the tests only compiles them, which also gives clang-tidy their flags.
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(fuzz_sources OBJECT ${sources})
  target_include_directories(fuzz_sources PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                                  ${PROJECT_SOURCE_DIR}/cli)
  use_mocks(fuzz_sources)
  return()
endif()

if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang" OR NOT KILN_SANITIZE)
  message(FATAL_ERROR "The fuzzers need -DCMAKE_C_COMPILER=clang and -DKILN_SANITIZE=address,undefined")
endif()

# The depth of the stack depends on its alignment, so as coverage it would make runs differ.
set(coverage -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth)
target_compile_options(kiln_objects PRIVATE ${coverage})
# What is the same for every input, or only copies and computes elements, would cost time and guide nothing.
file(GLOB unguided ${PROJECT_SOURCE_DIR}/src/cpu/isa_*.c ${PROJECT_SOURCE_DIR}/src/cuda/compiler.c)
set_property(SOURCE ${unguided} DIRECTORY ${PROJECT_SOURCE_DIR}
             APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
# Tracing comparisons finds the words and numbers that a parser looks for. In arithmetic it only takes half of the time.
file(GLOB arithmetic ${PROJECT_SOURCE_DIR}/src/graph/size*.c ${PROJECT_SOURCE_DIR}/src/graph/reference*.c
     ${PROJECT_SOURCE_DIR}/src/base/*.c ${PROJECT_SOURCE_DIR}/src/engine/solver.c)
set_property(SOURCE ${arithmetic} DIRECTORY ${PROJECT_SOURCE_DIR}
             APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)

add_library(fuzz_support STATIC fuzz.c exercise.c model.c mutate.c)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz_support PUBLIC kiln_static)

add_custom_target(fuzzers)
function(add_fuzzer name)
  add_executable(fuzz_${name} fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(fuzzers fuzz_${name})
endfunction()

# The command's objects, which are compiled once for it and for its fuzzers.
target_compile_options(kiln PRIVATE ${coverage})
add_library(fuzz_command STATIC command.c $<FILTER:$<TARGET_OBJECTS:kiln>,EXCLUDE,/main[.]c>)
target_include_directories(fuzz_command PUBLIC ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(fuzz_command PUBLIC fuzz_support ${JPEG_LIBRARY} ${PNG_LIBRARY} ${ZLIB_LIBRARY})

set(meter -Wl,--wrap=kiln_binding_create,--wrap=kiln_frame_run,--wrap=kiln_reference_run)
add_fuzzer(onnx ${meter})
add_fuzzer(gpu ${meter})
use_mocks(fuzz_gpu)
add_fuzzer(engine ${meter})
add_fuzzer(tensors fuzz_command)
add_fuzzer(caches)
add_fuzzer(flags fuzz_command ${meter})
