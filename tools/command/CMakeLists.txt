find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)
find_library(LIBDW dw REQUIRED)
find_library(LIBELF elf REQUIRED)

# The page's style becomes a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS html/page.css)
file(READ html/page.css css)
file(CONFIGURE OUTPUT generated/page.css.inc CONTENT "R\"css(\n@css@)css\"\n" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(memguard_command ${sources})
target_include_directories(memguard_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(memguard_command SYSTEM PRIVATE ${CLI11_INCLUDE_DIR})
# It finds the functions of libdw by name, as the library does.
target_link_libraries(memguard_command PRIVATE
  memguard_logs cuda_headers Boost::headers -Wl,--push-state,--no-as-needed ${LIBDW} ${LIBELF} -Wl,--pop-state ${CMAKE_DL_LIBS})
target_link_options(memguard_command PRIVATE -Wl,--gc-sections)
# The hot path is in memguard_logs; this code, and CLI11 above all, builds far faster with less optimisation.
target_compile_options(memguard_command PRIVATE $<$<CONFIG:RelWithDebInfo,Release>:-O1>)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:RelWithDebInfo,Release>:-O0>)
target_compile_definitions(memguard_command PRIVATE MEMGUARD_VERSION="${PROJECT_VERSION}")
set_target_properties(memguard_command PROPERTIES OUTPUT_NAME memguard
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
                      BUILD_RPATH "$ORIGIN/../lib/memguard")

# A build folder that is copied to a GPU machine takes along the libraries that such machines lack.
add_custom_command(TARGET memguard_command POST_BUILD
  COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:memguard_command> -DFOLDER=${PROJECT_BINARY_DIR}/lib/memguard
          -P ${CMAKE_CURRENT_SOURCE_DIR}/carry_libraries.cmake
  VERBATIM)
compile_by_folder(memguard_command)
