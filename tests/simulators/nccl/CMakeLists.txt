set(CMAKE_SKIP_BUILD_RPATH ON)

add_library(nccl_sim SHARED simulated_nccl.cpp)
target_compile_options(nccl_sim PRIVATE -O0)
target_link_libraries(nccl_sim PRIVATE cuda_headers cuda_sim ${CMAKE_DL_LIBS})
set_target_properties(nccl_sim PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/toolkit)

add_library(rccl_sim MODULE simulated_rccl.cpp)
set_target_properties(rccl_sim PROPERTIES OUTPUT_NAME rccl LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
