# The kernel's PTX becomes a string literal.
set(ptx_file ${CMAKE_CURRENT_SOURCE_DIR}/frontends/cuda/strided_copy.ptx)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ptx_file})
file(READ ${ptx_file} ptx)
file(CONFIGURE OUTPUT generated/strided_copy.ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp frontends/*/*.cpp)
add_library(memguard_preload SHARED ${sources})
set_target_properties(memguard_preload PROPERTIES
                      OUTPUT_NAME memguard
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON
                      SKIP_BUILD_RPATH ON
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(memguard_preload PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
set_source_files_properties(process/log.cpp PROPERTIES COMPILE_DEFINITIONS MEMGUARD_VERSION="${PROJECT_VERSION}")
target_link_libraries(memguard_preload PRIVATE memguard_analysis cuda_headers spdlog_headers Threads::Threads ${CMAKE_DL_LIBS})

# It lives in other people's processes: it brings its own C++ runtime, shows none of it, and is never unloaded.
# Binding now keeps the loader out of signal handlers.
target_link_options(memguard_preload PRIVATE -static-libstdc++ -static-libgcc
                    LINKER:--exclude-libs,ALL LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--gc-sections LINKER:--as-needed LINKER:-z,nodelete LINKER:-z,now LINKER:-z,noexecstack)
