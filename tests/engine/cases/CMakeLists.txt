set(CMAKE_SKIP_BUILD_RPATH ON)

set(groups sparse refusal lifetime direction registration overlap explained graph peer entry unusual scratch stale launch order hidden_order
           role wait replay guilty heap watch)
file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h batch_calls REGEX "CUDAAPI cuMemcpyBatchAsync")
if(batch_calls)
  list(APPEND groups batch)
endif()

add_custom_target(case_programs)
foreach(group IN LISTS groups)
  add_executable(${group}_cases ${group}_cases.cpp)
  target_link_libraries(${group}_cases PRIVATE cuda_scene Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(case_programs ${group}_cases)
endforeach()

add_library(solver_library MODULE solver_library.cpp)
target_link_libraries(solver_library PRIVATE cuda_headers cuda_sim)
set_target_properties(solver_library PROPERTIES OUTPUT_NAME cusolver_stand_in LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(watch_cases solver_library)
