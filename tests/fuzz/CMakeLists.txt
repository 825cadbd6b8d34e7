# One libFuzzer program for each fuzz_*.c. See docs/fuzzing.md.
if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang" OR NOT KILN_SANITIZE)
  message(FATAL_ERROR "The fuzzers need -DCMAKE_C_COMPILER=clang and -DKILN_SANITIZE=address,undefined")
endif()

# The depth of the stack depends on its alignment, so as coverage it would make runs differ.
set(coverage -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth)
target_compile_options(kiln_objects PRIVATE ${coverage})
# What is the same for every input, or only copies and computes elements, would cost time and guide nothing.
file(GLOB unguided ${PROJECT_SOURCE_DIR}/src/cpu/isa_*.c ${PROJECT_SOURCE_DIR}/src/cuda/*.c)
set_property(SOURCE ${unguided} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
