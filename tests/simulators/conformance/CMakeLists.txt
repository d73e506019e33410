add_executable(conformance batches.cpp capture.cpp copies.cpp graphs.cpp host_memory.cpp kernels.cpp
               lifetimes.cpp order.cpp pointers.cpp progress.cpp runner.cpp scene.cpp streams.cpp strided.cpp)
target_compile_options(conformance PRIVATE -O0)
target_link_libraries(conformance PRIVATE cuda_sim cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

# No run path: LD_LIBRARY_PATH chooses between the simulator and a real driver.
set_target_properties(conformance PROPERTIES SKIP_BUILD_RPATH ON)
compile_by_folder(conformance)
