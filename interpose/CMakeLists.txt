# Each kernel's PTX becomes a string literal.
foreach(name strided_copy zone_check)
  set(ptx_file ${CMAKE_CURRENT_SOURCE_DIR}/frontends/cuda/${name}.ptx)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ptx_file})
  file(READ ${ptx_file} ptx)
  file(CONFIGURE OUTPUT generated/${name}.ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)
endforeach()

file(GLOB heap_sources CONFIGURE_DEPENDS heap/*.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${heap_sources})
add_library(memguard_preload SHARED ${sources})
set_target_properties(memguard_preload PROPERTIES
                      OUTPUT_NAME memguard
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON
                      SKIP_BUILD_RPATH ON
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(memguard_preload PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_definitions(memguard_preload PRIVATE MEMGUARD_VERSION="${PROJECT_VERSION}")
# Packing a few stores into vectors makes the hot paths longer.
target_compile_options(memguard_preload PRIVATE -fno-tree-slp-vectorize)
compile_by_folder(memguard_preload)
target_link_libraries(memguard_preload PRIVATE memguard_analysis cuda_headers spdlog_headers Threads::Threads ${CMAKE_DL_LIBS})

# It lives in other people's processes: it brings its own C++ runtime, shows none of it, and is never unloaded.
# Binding now keeps the loader out of signal handlers.
target_link_options(memguard_preload PRIVATE -static-libstdc++ -static-libgcc
                    LINKER:--exclude-libs,ALL LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--gc-sections LINKER:--as-needed LINKER:-z,nodelete LINKER:-z,now LINKER:-z,noexecstack)

# The host heap's library, for the level `deep`. It finds its callers by frame pointers.
add_library(memguard_heap SHARED ${heap_sources})
set_target_properties(memguard_heap PROPERTIES
                      OUTPUT_NAME memguard-heap
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON
                      SKIP_BUILD_RPATH ON)
target_compile_options(memguard_heap PRIVATE -fno-omit-frame-pointer -fno-builtin)
target_link_libraries(memguard_heap PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(memguard_heap PRIVATE LINKER:--gc-sections LINKER:--as-needed LINKER:-z,nodelete LINKER:-z,now LINKER:-z,noexecstack)
add_dependencies(memguard_preload memguard_heap)
