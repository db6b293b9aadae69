# Compiles kernels for one instruction set, over the primitives in simd/SIMD.h.
function(add_kernels isa)
  cmake_parse_arguments(PARSE_ARGV 1 given "" SIMD "SOURCES;FLAGS")
  add_library(kernels_${isa} OBJECT ${given_SOURCES})
  target_compile_definitions(kernels_${isa} PRIVATE MIPL_ISA=${isa} MIPL_ISA_HEADER="cpu/simd/${given_SIMD}.h")
  # Only explicit fused multiply-adds, so that a row rounds alike in whichever unrolled variant takes it.
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=off -fno-math-errno ${given_FLAGS})
  target_sources(mipl_cpu INTERFACE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

set(all table.cpp quantised.cpp)
add_kernels(portable SIMD portable SOURCES ${all})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_definitions(mipl_cpu PRIVATE MIPL_X86)
  add_kernels(avx2 SIMD avx2 SOURCES ${all} FLAGS -mavx2 -mfma -mf16c -mbmi)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mbmi)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC 12 warns about the deliberately undefined vectors inside its own AVX-512 headers.
    list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  add_kernels(avx512 SIMD avx512 SOURCES ${all} FLAGS ${avx512})
  add_kernels(avx512_vnni SIMD avx512 SOURCES quantised.cpp FLAGS ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_compile_definitions(mipl_cpu PRIVATE MIPL_ARM)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Scheduling before registers are assigned makes GCC load far ahead, and spill the sums.
    set(neon -fno-schedule-insns)
  endif()
  add_kernels(neon SIMD neon SOURCES ${all} FLAGS ${neon})
  add_kernels(neon_dot SIMD neon SOURCES quantised.cpp FLAGS ${neon} -march=armv8.2-a+dotprod)
endif()
