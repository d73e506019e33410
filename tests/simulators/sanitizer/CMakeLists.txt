set(CMAKE_SKIP_BUILD_RPATH ON)

# It runs the product's own patch, compiled for the CPU.
add_library(sanitizer_sim SHARED simulated_sanitizer.cpp cubin_image.cpp)
target_link_libraries(sanitizer_sim PRIVATE cuda_headers cuda_sim)
set_target_properties(sanitizer_sim PROPERTIES OUTPUT_NAME sanitizer-public CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
