add_part(mipl_core thread_pool.cpp)
target_link_libraries(mipl_core PUBLIC Threads::Threads)
