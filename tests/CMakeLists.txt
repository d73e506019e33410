find_package(GTest REQUIRED)

# Test programs gather in one folder, so that they can be carried to a GPU machine.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(folder simulators/cuda simulators/conformance simulators/cublas simulators/nccl simulators/cupti simulators/sanitizer simulators/hip simulators/hsa
               support analysis/unit analysis/fuzz attach process/guest process/faults process/policy engine/cases
               engine/random frontends/cublas frontends/nccl frontends/cupti frontends/sanitizer frontends/hip frontends/cpu_access frontends/pools command bench)
  add_subdirectory(${folder})
endforeach()

include(${PROJECT_SOURCE_DIR}/cmake/Sanitizers.cmake)
