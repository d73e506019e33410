# The kernel's PTX becomes a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS frontends/cuda/strided_copy.ptx)
file(READ frontends/cuda/strided_copy.ptx ptx)
file(CONFIGURE OUTPUT generated/strided_copy.ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)

# The patch for the level `deep`, with code for each GPU from Volta on that nvcc knows. A patch cannot be PTX.
set(patch ${CMAKE_CURRENT_BINARY_DIR}/generated/access_patch.fatbin)
if(NVCC)
  execute_process(COMMAND ${NVCC} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "sm_([7-9][0-9]|[1-9][0-9][0-9])" gpus "${known}")
  list(TRANSFORM gpus REPLACE "sm_(.*)" "-gencode=arch=compute_\\1,code=sm_\\1")
  file(GLOB patch_headers ${PROJECT_SOURCE_DIR}/analysis/inside/*.h)
  list(FILTER patch_headers INCLUDE REGEX "/(sheet|pass|shared_words|noting|patch).h$")
  add_custom_command(OUTPUT ${patch} DEPENDS frontends/sanitizer/access_patch.cu ${patch_headers}
                     COMMAND ${NVCC} -ccbin ${CMAKE_CXX_COMPILER} -allow-unsupported-compiler -Wno-deprecated-gpu-targets
                             -std=c++17 --fatbin --compile-as-tools-patch ${gpus} -I${PROJECT_SOURCE_DIR} -o ${patch}
                             ${CMAKE_CURRENT_SOURCE_DIR}/frontends/sanitizer/access_patch.cu
                     VERBATIM)
else()
  message(WARNING "nvcc was not found, so the level `deep` will not check kernels' accesses. Name it with -DNVCC=PATH.")
  file(CONFIGURE OUTPUT ${patch} CONTENT "")
endif()
set_source_files_properties(frontends/sanitizer/patch_image.S PROPERTIES OBJECT_DEPENDS ${patch} COMPILE_DEFINITIONS PATCH="${patch}")

file(GLOB heap_sources CONFIGURE_DEPENDS heap/*.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${heap_sources})
add_library(memguard_preload SHARED ${sources} frontends/sanitizer/patch_image.S)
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
