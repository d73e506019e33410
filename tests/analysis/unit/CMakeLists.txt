find_library(RAPIDCHECK rapidcheck REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(unwinder ${PROJECT_SOURCE_DIR}/interpose/stacks/unwind.cpp ${PROJECT_SOURCE_DIR}/interpose/stacks/frame_rule.cpp
    ${PROJECT_SOURCE_DIR}/interpose/stacks/modules.cpp)
add_library(unit_unwinder OBJECT ${unwinder} ${PROJECT_SOURCE_DIR}/interpose/frontends/cpu_access/instruction.cpp
            ${PROJECT_SOURCE_DIR}/interpose/util/fork_gate.cpp)
set_target_properties(unit_unwinder PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(unit_tests ${sources})
set_target_properties(unit_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(unit_tests PRIVATE -O0)
# The unwinder is to be shown frames without frame pointers.
set_source_files_properties(unwind_test.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fomit-frame-pointer")
target_link_libraries(unit_tests PRIVATE memguard_analysis unit_unwinder GTest::gtest_main ${RAPIDCHECK} Threads::Threads)
if(NVCC)
  add_dependencies(unit_tests access_kernels)
endif()
target_compile_definitions(unit_tests PRIVATE CUBIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/access_kernels.cubin")
add_test(NAME unit_tests COMMAND unit_tests)
compile_by_folder(unit_tests)
