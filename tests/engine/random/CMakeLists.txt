set(CMAKE_SKIP_BUILD_RPATH ON)

# Objects, since nothing refers to the cases that they register.
add_library(random_copies OBJECT arena.cpp random_copies.cpp)
target_link_libraries(random_copies PUBLIC case_frame byte_model)

add_executable(cuda_random cuda_random.cpp)
target_link_libraries(cuda_random PRIVATE random_copies cuda_scene)

add_executable(random_programs random_programs.cpp stream_order.cpp)
target_link_libraries(random_programs PRIVATE cuda_scene Threads::Threads)
