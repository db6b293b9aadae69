# Included by csrc/cuda/CMakeLists.txt, to point its mipl_cuda target at the emulator.
add_part(emulator ${CMAKE_CURRENT_LIST_DIR}/fibers.cpp ${CMAKE_CURRENT_LIST_DIR}/runtime.cpp)
target_compile_options(emulator PRIVATE -O1)
# Fused multiply-adds as on the GPU; wide words alias their elements; and the fibers keep no shadow stack.
target_compile_options(emulator PUBLIC -mavx2 -mfma -mf16c -fno-strict-aliasing -fcf-protection=none -Wno-unknown-pragmas)
target_compile_definitions(emulator PUBLIC MIPL_DLPACK_DEVICE_TYPE=1)
target_link_libraries(emulator PUBLIC Threads::Threads)
target_include_directories(emulator PUBLIC ${CMAKE_CURRENT_LIST_DIR}/include)
target_link_libraries(mipl_cuda PUBLIC emulator)

add_executable(faults ${CMAKE_CURRENT_LIST_DIR}/faults.cpp)
target_link_libraries(faults PRIVATE emulator)
set_target_properties(faults PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

foreach(target emulator faults mipl_cuda)
  # Ahead of csrc, whose cuda/hardware.cuh it replaces.
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_LIST_DIR}/include)
endforeach()
