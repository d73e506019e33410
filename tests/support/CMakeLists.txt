# Programs that link case_frame export their functions and are not optimised, so that stacks name them.
add_library(case_frame STATIC case_frame.cpp)
target_compile_options(case_frame PUBLIC -O0)
target_link_options(case_frame INTERFACE -rdynamic)

# The second is for preloading, so it must not bring a C++ library along.
add_library(hold STATIC hold.cpp)
target_link_libraries(hold PUBLIC ${CMAKE_DL_LIBS})
add_library(hold_preload MODULE hold.cpp)
target_link_libraries(hold_preload PRIVATE ${CMAKE_DL_LIBS})
target_link_options(hold_preload PRIVATE -Wl,--as-needed)
set_target_properties(hold_preload PROPERTIES OUTPUT_NAME hold LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

add_library(byte_model STATIC byte_model.cpp)

# Programs link the simulator only for its symbols and its soname. Folders that hold them set
# CMAKE_SKIP_BUILD_RPATH, so that the loader chooses the driver.
add_library(cuda_scene STATIC cuda_calls.cpp cuda_scene.cpp stream_scene.cpp)
target_link_libraries(cuda_scene PUBLIC case_frame byte_model hold cuda_headers cuda_sim)
