find_package(GTest REQUIRED)

# Test programs gather in one folder, so that they can be carried to a GPU machine.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

include(${PROJECT_SOURCE_DIR}/cmake/Sanitizers.cmake)
