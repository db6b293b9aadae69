add_library(mipl_threads STATIC thread_pool.cpp)
set_target_properties(mipl_threads PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_link_libraries(mipl_threads PUBLIC Threads::Threads)

# These sources need nanobind's settings, so each module that links this target compiles them as its own.
add_library(mipl_common INTERFACE)
target_sources(mipl_common INTERFACE array_view.cpp predict_call.cpp unpack_weights.cpp)
target_link_libraries(mipl_common INTERFACE mipl_threads)
