set(CMAKE_SKIP_BUILD_RPATH ON)

add_library(attach_plugin MODULE plugin.cpp)
set_target_properties(attach_plugin PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_options(attach_plugin PRIVATE -O0)
target_link_libraries(attach_plugin PRIVATE cuda_headers cuda_sim ${CMAKE_DL_LIBS})

add_executable(loader_cases loader_cases.cpp)
target_link_libraries(loader_cases PRIVATE case_frame cuda_headers ${CMAKE_DL_LIBS})
add_dependencies(loader_cases attach_plugin)

add_executable(stream_cases stream_cases.cpp)
target_link_libraries(stream_cases PRIVATE cuda_scene ${CMAKE_DL_LIBS})

add_executable(assert_cases assert_cases.cpp ${PROJECT_SOURCE_DIR}/interpose/frontends/cuda/assert_text.cpp
               ${PROJECT_SOURCE_DIR}/interpose/attach/import_slots.cpp)
target_link_libraries(assert_cases PRIVATE cuda_scene memguard_analysis ${CMAKE_DL_LIBS})

# The runtime needs the real driver's private tables, so these programs run only on a GPU.
cmake_path(GET CUDA_INCLUDE_DIR PARENT_PATH toolkit)
find_library(CUDART_static libcudart_static.a PATHS ${toolkit} PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH)
find_library(CUDART_shared libcudart.so PATHS ${toolkit} PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH)
if(NOT EXISTS ${CUDA_INCLUDE_DIR}/cuda_runtime_api.h OR NOT EXISTS ${CUDA_INCLUDE_DIR}/crt/host_defines.h)
  return()
endif()

foreach(stream legacy per_thread)
  add_library(runtime_${stream} OBJECT runtime_cases.cpp)
  target_link_libraries(runtime_${stream} PUBLIC cuda_scene)
  foreach(kind static shared)
    if(CUDART_${kind})
      set(program runtime_${kind}_${stream})
      add_executable(${program})
      target_link_libraries(${program} PRIVATE runtime_${stream} ${CUDART_${kind}} Threads::Threads ${CMAKE_DL_LIBS} rt)
      if(kind STREQUAL shared)
        cmake_path(GET CUDART_shared PARENT_PATH runtime_folder)
        target_link_options(${program} PRIVATE LINKER:-rpath,${runtime_folder})
      endif()
    endif()
  endforeach()
endforeach()
target_compile_definitions(runtime_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
