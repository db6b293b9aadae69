set(MIPL_CUDA AUTO CACHE STRING "Build mipl_ext._cuda: AUTO (where nvcc is found), ON or OFF")
set(MIPL_CUDA_EMULATOR "" CACHE PATH "Build it for the tests instead, with the C++ compiler and the emulator here")

set(kernels pool/forward.cu pool/backward.cu model/kernels.cu)
set(host module.cpp dlpack.cpp runtime.cpp model/long_bags.cpp model/model.cpp model/network.cpp model/stage.cpp)

if(MIPL_CUDA_EMULATOR)
  nanobind_add_module(_cuda NB_STATIC NOMINSIZE NOSTRIP NB_DOMAIN emulator ${kernels} ${host})
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-O2;-xc++")
  target_link_libraries(_cuda PRIVATE mipl_common)
  include(${MIPL_CUDA_EMULATOR}/emulate.cmake)
  return()
endif()

string(TOUPPER "${MIPL_CUDA}" wanted)
if(NOT wanted MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "MIPL_CUDA must be AUTO, ON or OFF, not '${MIPL_CUDA}'")
elseif(wanted STREQUAL "OFF")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(MIPL_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin PATHS /usr/local/cuda)
  execute_process(COMMAND ${MIPL_NVCC} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(NOT version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    if(wanted STREQUAL "ON")
      message(FATAL_ERROR "MIPL_CUDA is ON, but there is no nvcc 12 or later: put one on the PATH, or set CUDACXX")
    endif()
    message(STATUS "No nvcc 12 or later: building without mipl_ext._cuda")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER ${MIPL_NVCC} CACHE FILEPATH "nvcc" FORCE)
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES OFF CACHE STRING "OFF: every major architecture from sm_80 on")
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake before 3.25.2 does not know it.

add_library(cuda_kernels OBJECT ${kernels})
set_target_properties(cuda_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden)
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

# The static runtime opens the driver only when called, so the module imports on a machine that has none.
nanobind_add_module(_cuda NB_STATIC NOMINSIZE ${host} $<TARGET_OBJECTS:cuda_kernels>)
target_link_libraries(_cuda PRIVATE mipl_common CUDA::cudart_static)
install(TARGETS _cuda LIBRARY DESTINATION mipl_ext)
