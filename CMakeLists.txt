cmake_minimum_required(VERSION 3.22)
project(memguard VERSION 0.2.0 LANGUAGES C CXX ASM
        DESCRIPTION "Finds, repairs and explains GPU memory faults and stream races in CUDA and HIP programs")

option(MEMGUARD_BUILD_TESTS "Build the tests, simulators and benchmarks" ON)
option(MEMGUARD_BUILD_COMMAND "Build the memguard command" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(analysis)
add_subdirectory(interpose)
if(MEMGUARD_BUILD_COMMAND)
  add_subdirectory(tools)
endif()
if(MEMGUARD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(cmake/Install.cmake)
