# Each isa_*.c compiles the loops in simd/ for one instruction set. They fuse a multiply and an add only where they say
# so, since a map must round as the reference does.
set_source_files_properties(src/cpu/isa_portable.c src/cpu/isa_neon.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=off")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set_source_files_properties(src/cpu/isa_avx2.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-mavx2;-mfma")
  set_source_files_properties(src/cpu/isa_avx512.c PROPERTIES COMPILE_OPTIONS
                              "-ffp-contract=off;-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma")
endif()
if(KILN_SANITIZE)
  set_source_files_properties(src/cpu/isa_portable.c src/cpu/isa_avx2.c src/cpu/isa_avx512.c src/cpu/isa_neon.c
                              PROPERTIES COMPILE_DEFINITIONS KILN_SANITIZED)
endif()
