find_path(HSA_INCLUDE_DIR hsa/hsa_ext_amd.h)
if(NOT HSA_INCLUDE_DIR)
  message(STATUS "No HSA headers (libamdhip64-dev): the tests on AMD's runtime will be skipped")
  return()
endif()

add_library(hsa_standin SHARED
  address_space.cpp allocation.cpp constant_answers.cpp kernels.cpp machine.cpp queues.cpp scheduler.cpp
  virtual_memory.cpp)
target_include_directories(hsa_standin SYSTEM PRIVATE ${HSA_INCLUDE_DIR})
target_compile_options(hsa_standin PRIVATE -O1)
target_link_libraries(hsa_standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(hsa_standin PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map -Wl,-z,defs)
set_target_properties(hsa_standin PROPERTIES
  OUTPUT_NAME hsa-runtime64 SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib/hsa)
