set(CMAKE_SKIP_BUILD_RPATH ON)

add_executable(host_cases access_cases.cpp bulk_cases.cpp signal_cases.cpp unsafe_cases.cpp)
target_link_libraries(host_cases PRIVATE cuda_scene Threads::Threads ${CMAKE_DL_LIBS})

add_executable(store_through_pointer store_through_pointer.cpp)
target_compile_options(store_through_pointer PRIVATE -O0 -g)
target_link_libraries(store_through_pointer PRIVATE cuda_headers cuda_sim)

add_library(host_jni MODULE jni_library.cpp)
set_target_properties(host_jni PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(host_jni PRIVATE cuda_headers cuda_sim)

add_custom_target(host_programs DEPENDS host_cases store_through_pointer host_jni)

add_library(store_with_hip OBJECT store_with_hip.cpp)
target_compile_options(store_with_hip PRIVATE -O0)
foreach(runtime fake rocm5 rocm6)
  if(TARGET hip_${runtime})
    add_executable(store_with_hip_${runtime})
    set_target_properties(store_with_hip_${runtime} PROPERTIES SKIP_BUILD_RPATH OFF)
    target_link_libraries(store_with_hip_${runtime} PRIVATE store_with_hip hip_${runtime})
    add_dependencies(host_programs store_with_hip_${runtime})
  endif()
endforeach()

# The runtime needs the real driver's private tables, so this one runs only on a GPU.
if(CUDART_static AND EXISTS ${CUDA_INCLUDE_DIR}/crt/host_defines.h)
  add_executable(store_with_runtime store_with_runtime.cpp)
  target_compile_options(store_with_runtime PRIVATE -O0)
  target_link_libraries(store_with_runtime PRIVATE cuda_headers ${CUDART_static} Threads::Threads ${CMAKE_DL_LIBS} rt)
  add_dependencies(host_programs store_with_runtime)
endif()
