set(CMAKE_SKIP_BUILD_RPATH ON)

add_executable(policy_cases policy_cases.cpp)
target_link_libraries(policy_cases PRIVATE cuda_scene Threads::Threads)
