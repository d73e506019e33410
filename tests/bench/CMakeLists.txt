# A driver that does nothing, so that what is left to measure is memguard.
add_library(null_driver SHARED null_driver.cpp)
target_link_libraries(null_driver PRIVATE cuda_headers)
set_target_properties(null_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/null_driver)

add_library(null_blas SHARED null_blas.cpp)
target_link_libraries(null_blas PRIVATE cuda_headers null_driver)
set_target_properties(null_blas PROPERTIES OUTPUT_NAME cublas SUFFIX .so.13
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/null_driver)

add_executable(bench_calls calls.cpp counts.cpp queued.cpp repairs.cpp main.cpp)
target_link_libraries(bench_calls PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(bench_calls null_driver null_blas)

add_executable(bench_planner planner.cpp)
target_link_libraries(bench_planner PRIVATE memguard_analysis)

add_executable(bench_stacks stacks.cpp)
target_link_libraries(bench_stacks PRIVATE stack_probe memguard_analysis)
set_target_properties(bench_stacks PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
