# Included by cpp_ext with -DMIPL_TESTS=ON. Run them with ctest, which takes a cross build's emulator into account.
file(GLOB models CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/../fixtures/v2/*.mipl)

add_executable(mipl_tests library_tests.cpp allocation_counter.cpp)
target_link_libraries(mipl_tests PRIVATE mipl Threads::Threads)
add_test(NAME library COMMAND mipl_tests ${models})

# The static library, since it also uses the core's writer.
add_executable(mipl_fuzz fuzz.cpp)
target_link_libraries(mipl_fuzz PRIVATE mipl_static)
add_test(NAME fuzz COMMAND mipl_fuzz 0 2000 ${models})
