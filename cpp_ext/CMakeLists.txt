cmake_minimum_required(VERSION 3.24)
project(mipl_ext LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

option(MIPL_SANITIZE "Build the host code with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(MIPL_SANITIZE)
  set(sanitize -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitize}>")
  add_link_options("$<HOST_LINK:${sanitize}>")
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

include_directories(csrc)
add_subdirectory(csrc/common)
add_subdirectory(csrc/cpu)
add_subdirectory(csrc/cuda)
