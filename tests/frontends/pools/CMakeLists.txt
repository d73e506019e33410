set(CMAKE_SKIP_BUILD_RPATH ON)
add_compile_options(-O0)

add_executable(pools_arena arena.c)
target_include_directories(pools_arena PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(pools_arena PRIVATE cuda_headers cuda_sim ${CMAKE_DL_LIBS})
# Where a weak reference would not do.
set_target_properties(pools_arena PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_link_options(pools_arena PRIVATE -no-pie)

function(stand_in name source)
  add_library(${name} SHARED ${source})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/pools
                        SKIP_BUILD_RPATH OFF BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()
stand_in(kokkos_tool kokkos_tool.cpp)
stand_in(c10 c10.cpp)
stand_in(torch_cpu torch_cpu.cpp Threads::Threads)
stand_in(torch_python torch_python.cpp torch_cpu)
stand_in(xla_cuda_plugin xla_cuda_plugin.cpp cuda_headers cuda_sim)
set_target_properties(xla_cuda_plugin PROPERTIES PREFIX "")
# By the namespace that has TraceEntry: that of PyTorch 2.11, that of earlier releases, and one of the future.
foreach(home CachingDeviceAllocator cuda::CUDACachingAllocator elsewhere)
  string(REGEX REPLACE ":.*" "" name c10_${home})
  stand_in(${name} c10_cuda.cpp c10 cuda_headers cuda_sim)
  target_compile_definitions(${name} PRIVATE HOME=${home})
endforeach()

get_directory_property(targets BUILDSYSTEM_TARGETS)
add_custom_target(pools_programs)
add_dependencies(pools_programs ${targets})
