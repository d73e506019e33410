set(CMAKE_SKIP_BUILD_RPATH ON)

add_executable(nccl_cases nccl_cases.cpp)
target_link_libraries(nccl_cases PRIVATE cuda_scene nccl_sim ${CMAKE_DL_LIBS})

if(EXISTS ${CUDA_INCLUDE_DIR}/nccl.h AND EXISTS ${CUDA_INCLUDE_DIR}/crt/host_defines.h)
  add_library(nccl_abi_check OBJECT abi_check.cpp)
  target_link_libraries(nccl_abi_check PRIVATE cuda_headers)
  add_dependencies(nccl_cases nccl_abi_check)
endif()
