cmake_minimum_required(VERSION 3.24)
project(mipl_ext LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc)
add_subdirectory(csrc/cpu)
add_subdirectory(csrc/cuda)
