find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# These sources need nanobind's settings, so each module compiles them as its own.
set(shared array_view.cpp entries.cpp model_calls.cpp)

nanobind_add_module(_cpu NB_STATIC NOMINSIZE cpu_module.cpp cpu_pooling.cpp csv.cpp imaging.cpp label_sets.cpp limits.cpp
                    model_file.cpp novelty.cpp training_step.cpp ${shared})
target_link_libraries(_cpu PRIVATE mipl_imaging mipl_training)
install(TARGETS _cpu LIBRARY DESTINATION mipl_ext)
if(TARGET nanobind-static)
  # Its files are written to compile as one, which reads Python's headers only once.
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

if(with_cuda)
  if(MIPL_CUDA_EMULATOR)
    set(emulated NOSTRIP NB_DOMAIN emulator)
    set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
  endif()
  nanobind_add_module(_cuda NB_STATIC NOMINSIZE ${emulated} cuda_module.cpp cuda_pooling.cpp dlpack.cpp ${shared})
  target_link_libraries(_cuda PRIVATE mipl_cuda)
  install(TARGETS _cuda LIBRARY DESTINATION mipl_ext)
endif()
