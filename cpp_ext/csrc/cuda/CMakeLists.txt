set(kernels pool/forward.cu pool/backward.cu model/kernels.cu)
set(host failures.cpp runtime.cpp model/bad_bag.cpp model/long_bags.cpp model/model.cpp
         model/network.cpp model/stage.cpp)

add_part(mipl_cuda ${host})
target_link_libraries(mipl_cuda PUBLIC mipl_core)

if(MIPL_CUDA_EMULATOR)
  target_sources(mipl_cuda PRIVATE ${kernels})
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-O2;-xc++")
  include(${MIPL_CUDA_EMULATOR}/emulate.cmake)
  return()
endif()

either(launcher "${CMAKE_CUDA_COMPILER_LAUNCHER}" "$ENV{CMAKE_CUDA_COMPILER_LAUNCHER}")
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel STEM name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${launcher} ${nvcc_command} -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
            -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${kernel} -o ${object}
    DEPENDS ${kernel}
    DEPFILE ${object}.d
    COMMENT "Building CUDA object ${kernel}"
    VERBATIM)
  list(APPEND objects ${object})
endforeach()
add_custom_target(cuda_kernels DEPENDS ${objects})
add_dependencies(mipl_cuda cuda_kernels)

target_sources(mipl_cuda INTERFACE ${objects})
target_include_directories(mipl_cuda SYSTEM PUBLIC ${cuda_includes} ${cuda_includes}/cccl)
# The static runtime opens the driver only when called, so the code loads on a machine that has none.
target_link_libraries(mipl_cuda PUBLIC ${cuda_runtime} ${CMAKE_DL_LIBS} rt)
