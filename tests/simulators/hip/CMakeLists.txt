add_library(fake_hip SHARED copies.cpp device.cpp)
target_compile_options(fake_hip PRIVATE -O1)
target_link_libraries(fake_hip PRIVATE ${CMAKE_DL_LIBS})
target_link_options(fake_hip PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(fake_hip PROPERTIES
  OUTPUT_NAME amdhip64 SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib/fake_hip)
