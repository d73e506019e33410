set(CMAKE_SKIP_BUILD_RPATH ON)

add_library(cublas_plugin_code OBJECT plugin.cpp)
target_compile_options(cublas_plugin_code PRIVATE -O2)
add_custom_target(cublas_programs DEPENDS blas_cases cublas_overrun cublas_several_libraries cublas_lt_sim)

foreach(major 12 13 0 1)
  add_library(cublas_plugin_${major} MODULE)
  target_link_libraries(cublas_plugin_${major} PRIVATE cublas_plugin_code cublas_sim_${major} ${CMAKE_DL_LIBS})
  set_target_properties(cublas_plugin_${major} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(cublas_programs cublas_plugin_${major})
endforeach()

add_executable(blas_cases blas_cases.cpp)
target_link_libraries(blas_cases PRIVATE cuda_scene cublas_sim_13 Threads::Threads ${CMAKE_DL_LIBS})

add_executable(cublas_overrun overrun.cpp)
target_compile_options(cublas_overrun PRIVATE -O0)
target_link_libraries(cublas_overrun PRIVATE cuda_headers cuda_sim cublas_sim_13)

add_executable(cublas_several_libraries several_libraries.cpp)
target_link_libraries(cublas_several_libraries PRIVATE cuda_headers cuda_sim ${CMAKE_DL_LIBS})

if(EXISTS ${CUDA_INCLUDE_DIR}/cublasLt.h AND EXISTS ${CUDA_INCLUDE_DIR}/crt/host_defines.h)
  add_library(cublas_abi_check OBJECT abi_check.cpp)
  target_link_libraries(cublas_abi_check PRIVATE cuda_headers)
  add_dependencies(cublas_programs cublas_abi_check)
endif()
