if(NOT TARGET memguard_command)
  return()
endif()
set(CMAKE_SKIP_BUILD_RPATH ON)

# Optimised as a user's program is, so that reports have inlined frames to resolve.
add_executable(grid grid.cpp)
target_compile_options(grid PRIVATE -O2 -g -fno-optimize-sibling-calls)
add_executable(ipc_pair ipc_pair.cpp)
target_compile_options(ipc_pair PRIVATE -O0 -g)
add_executable(two_streams two_streams.cpp)
target_compile_options(two_streams PRIVATE -O0 -g)
foreach(program grid ipc_pair two_streams)
  target_link_libraries(${program} PRIVATE cuda_headers cuda_sim)
endforeach()

add_executable(static_program static_program.c)
target_link_options(static_program PRIVATE -static -nostdlib)

add_executable(logs_test logs_test.cpp)
target_compile_options(logs_test PRIVATE -O0)
find_package(ZLIB REQUIRED)
target_link_libraries(logs_test PRIVATE memguard_logs ZLIB::ZLIB GTest::gtest_main)
add_test(NAME logs_test COMMAND logs_test)

find_package(benchmark REQUIRED)
add_executable(log_benchmark log_benchmark.cpp)
target_link_libraries(log_benchmark PRIVATE memguard_logs ZLIB::ZLIB benchmark::benchmark_main)
target_compile_definitions(log_benchmark PRIVATE FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/data/version-1.jsonl")
