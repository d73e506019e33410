# Programs that link case_frame export their functions and are not optimised, so that stacks name them.
add_library(case_frame STATIC case_frame.cpp)
target_compile_options(case_frame PUBLIC -O0)
target_link_options(case_frame INTERFACE -rdynamic)

add_library(byte_model STATIC byte_model.cpp)
