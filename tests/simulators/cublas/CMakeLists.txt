set(CMAKE_SKIP_BUILD_RPATH ON)
# Not in build/sim itself, where they would take the place of a program's real libraries.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/toolkit)

add_library(cublas_sim_code OBJECT simulated_cublas.cpp other_routines.cpp)
target_compile_options(cublas_sim_code PRIVATE -O0)
target_link_libraries(cublas_sim_code PUBLIC cuda_headers cuda_sim ${CMAKE_DL_LIBS})

# 12 and 13 have a symbol version, as NVIDIA's do. The other two stand for builds that have none.
foreach(major 12 13 0 1)
  add_library(cublas_sim_${major} SHARED)
  target_link_libraries(cublas_sim_${major} PRIVATE cublas_sim_code)
  target_link_options(cublas_sim_${major} PRIVATE LINKER:-Bsymbolic $<$<VERSION_GREATER:${major},1>:LINKER:--default-symver>)
  set_target_properties(cublas_sim_${major} PROPERTIES OUTPUT_NAME cublas SUFFIX .so.${major})
endforeach()

add_library(cublas_lt_sim SHARED simulated_lt.cpp)
target_compile_options(cublas_lt_sim PRIVATE -O0)
target_link_options(cublas_lt_sim PRIVATE LINKER:--default-symver)
set_target_properties(cublas_lt_sim PROPERTIES OUTPUT_NAME cublasLt SUFFIX .so.13)
