set(kernels pool/forward.cu pool/backward.cu model/kernels.cu)
set(host runtime.cpp model/long_bags.cpp model/model.cpp model/network.cpp model/stage.cpp)

add_part(mipl_cuda ${host})
target_link_libraries(mipl_cuda PUBLIC mipl_core)

if(MIPL_CUDA_EMULATOR)
  target_sources(mipl_cuda PRIVATE ${kernels})
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-O2;-xc++")
  include(${MIPL_CUDA_EMULATOR}/emulate.cmake)
  return()
endif()

add_library(cuda_kernels OBJECT ${kernels})
target_compile_options(cuda_kernels PRIVATE "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage")

if(NOT CMAKE_CUDA_ARCHITECTURES)
  # The kernels use nothing newer than sm_80, so one pass to PTX serves every architecture. The PTX ships too,
  # for GPUs newer than this nvcc.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "sm_([89]|[1-9][0-9])0" majors "${known}")
  list(REMOVE_DUPLICATES majors)
  list(JOIN majors "," majors)
  target_compile_options(cuda_kernels PRIVATE "--generate-code=arch=compute_80,code=[${majors},compute_80]")
endif()

target_sources(mipl_cuda INTERFACE $<TARGET_OBJECTS:cuda_kernels>)
# The static runtime opens the driver only when called, so the code loads on a machine that has none.
target_link_libraries(mipl_cuda PUBLIC CUDA::cudart_static)
