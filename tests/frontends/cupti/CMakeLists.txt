set(CMAKE_SKIP_BUILD_RPATH ON)

add_custom_target(cupti_programs DEPENDS cupti_sim)

if(NOT EXISTS ${CUDA_INCLUDE_DIR}/cuda_runtime_api.h OR NOT EXISTS ${CUDA_INCLUDE_DIR}/crt/host_defines.h)
  return()
endif()

add_library(cupti_case_code OBJECT cupti_cases.cpp)
target_link_libraries(cupti_case_code PUBLIC cuda_scene Threads::Threads ${CMAKE_DL_LIBS})
add_executable(cupti_cases_simulated)
target_link_libraries(cupti_cases_simulated PRIVATE cupti_case_code runtime_sim)

add_executable(cupti_variables variables.cpp)
target_link_libraries(cupti_variables PRIVATE runtime_sim)
add_dependencies(cupti_programs cupti_cases_simulated cupti_variables)

cmake_path(GET CUDA_INCLUDE_DIR PARENT_PATH toolkit)
find_library(CUDART_static libcudart_static.a PATHS ${toolkit} PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH)
if(CUDART_static)
  add_executable(cupti_cases)
  target_link_libraries(cupti_cases PRIVATE cupti_case_code ${CUDART_static} rt)
  add_dependencies(cupti_programs cupti_cases)
endif()

find_path(CUPTI_INCLUDE_DIR cupti.h PATHS ${CUDA_INCLUDE_DIR} ${toolkit}/extras/CUPTI/include NO_DEFAULT_PATH)
if(CUPTI_INCLUDE_DIR)
  add_library(cupti_abi_check OBJECT abi_check.cpp)
  target_include_directories(cupti_abi_check SYSTEM PRIVATE ${CUPTI_INCLUDE_DIR})
  target_link_libraries(cupti_abi_check PRIVATE cuda_headers)
  add_dependencies(cupti_programs cupti_abi_check)
endif()
