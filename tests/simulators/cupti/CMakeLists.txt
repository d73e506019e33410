set(CMAKE_SKIP_BUILD_RPATH ON)

add_library(cupti_sim SHARED simulated_cupti.cpp)
target_link_libraries(cupti_sim PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(cupti_sim PROPERTIES OUTPUT_NAME cupti SUFFIX .so.13
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/toolkit)

if(NOT EXISTS ${CUDA_INCLUDE_DIR}/cuda_runtime_api.h OR NOT EXISTS ${CUDA_INCLUDE_DIR}/crt/host_defines.h)
  return()
endif()

add_library(runtime_sim STATIC simulated_runtime.cpp)
target_compile_options(runtime_sim PUBLIC -O0)
target_link_libraries(runtime_sim PUBLIC cuda_headers cuda_sim ${CMAKE_DL_LIBS})
