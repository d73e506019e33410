add_library(cuda_sim SHARED
  array.cpp batch.cpp capture.cpp context.cpp copy.cpp device.cpp entry.cpp errors.cpp event.cpp graph.cpp
  graph_exec.cpp graph_nodes.cpp green_context.cpp heap.cpp host_memory.cpp ipc.cpp launch.cpp memory.cpp module.cpp
  pages.cpp pointer.cpp pool.cpp ptx.cpp queue.cpp stream.cpp switches.cpp threads.cpp transfer.cpp vmm.cpp work.cpp)
target_compile_options(cuda_sim PRIVATE -O1)
target_link_libraries(cuda_sim PRIVATE cuda_headers Threads::Threads)

# -Bsymbolic: cuGetProcAddress must give the driver's own functions, whatever is preloaded.
target_link_options(cuda_sim PRIVATE -Wl,-Bsymbolic -Wl,--no-undefined -Wl,--gc-sections
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cuda_sim PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
