add_part(mipl_cpu instruction_set.cpp model.cpp network.cpp packed_layer.cpp pooling.cpp)
target_link_libraries(mipl_cpu PUBLIC mipl_core)

# Compiles the kernels for one instruction set; the remaining arguments are its flags.
function(add_kernels isa)
  add_library(kernels_${isa} OBJECT kernels/table.cpp)
  target_compile_definitions(kernels_${isa} PRIVATE MIPL_ISA=${isa} MIPL_ISA_HEADER="cpu/simd/${isa}.h")
  # Only explicit fused multiply-adds, so that a row rounds alike in whichever unrolled variant takes it.
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=off -fno-math-errno ${ARGN})
  target_sources(mipl_cpu INTERFACE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_compile_definitions(mipl_cpu PRIVATE MIPL_X86)
  add_kernels(avx2 -mavx2 -mfma -mf16c -mbmi)
  add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mbmi)
  # GCC 12 warns about the deliberately undefined vectors inside its own AVX-512 headers.
  target_compile_options(kernels_avx512 PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
