# Included by csrc/cuda/CMakeLists.txt, to point its _cuda target at the emulator.
add_library(emulator OBJECT ${CMAKE_CURRENT_LIST_DIR}/fibers.cpp ${CMAKE_CURRENT_LIST_DIR}/runtime.cpp)
set_target_properties(emulator PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_options(emulator PRIVATE -O1)
# Fused multiply-adds as on the GPU; wide words alias their elements; and the fibers keep no shadow stack.
target_compile_options(emulator PUBLIC -mavx2 -mfma -mf16c -fno-strict-aliasing -fcf-protection=none -Wno-unknown-pragmas)
target_compile_definitions(emulator PUBLIC MIPL_DLPACK_DEVICE_TYPE=1)
target_link_libraries(emulator PUBLIC Threads::Threads)

add_executable(faults ${CMAKE_CURRENT_LIST_DIR}/faults.cpp)
foreach(target emulator faults _cuda)
  # Ahead of csrc, whose cuda/hardware.cuh it replaces.
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_LIST_DIR}/include)
endforeach()
target_link_libraries(faults PRIVATE emulator)
target_link_libraries(_cuda PRIVATE emulator)
set_target_properties(faults _cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
