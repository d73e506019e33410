set(CMAKE_SKIP_BUILD_RPATH ON)

find_path(SANITIZER_INCLUDE_DIR sanitizer_patching.h HINTS ${SANITIZER_ROOT} PATHS /usr/local/cuda PATH_SUFFIXES compute-sanitizer/include)
if(SANITIZER_INCLUDE_DIR)
  add_library(sanitizer_abi_check OBJECT abi_check.cpp)
  target_include_directories(sanitizer_abi_check SYSTEM PRIVATE ${SANITIZER_INCLUDE_DIR})
  target_link_libraries(sanitizer_abi_check PRIVATE cuda_headers)
endif()

if(NOT NVCC)
  return()
endif()

# The programs find both beside themselves. The cubin is read by the unit tests.
set(kernels ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/access_kernels)
set(compile ${NVCC} -ccbin ${CMAKE_CXX_COMPILER} -allow-unsupported-compiler -lineinfo ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)
add_custom_command(OUTPUT ${kernels}.ptx ${kernels}.cubin DEPENDS kernels.cu
                   COMMAND ${compile} -arch=compute_75 -ptx -o ${kernels}.ptx
                   COMMAND ${compile} -arch=sm_90 -cubin -o ${kernels}.cubin
                   VERBATIM)
add_custom_target(access_kernels DEPENDS ${kernels}.ptx ${kernels}.cubin)

add_executable(kernel_access_cases kernel_access_cases.cpp)
target_link_libraries(kernel_access_cases PRIVATE cuda_scene Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(kernel_access_cases access_kernels sanitizer_sim)
