# Sanitized copies of a few targets, beside the ordinary ones, so that one build serves all the tests.
# Include this after the targets that it copies.
option(MEMGUARD_SANITIZED_TESTS "Also build the tests that run under sanitizers" ON)
if(NOT MEMGUARD_SANITIZED_TESTS)
  return()
endif()

set(asan_flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
set(tsan_flags -fsanitize=thread)

# Makes ORIGINAL_SANITIZER. Where a library that it links has such a copy already, it links the copy.
function(sanitized_copy original sanitizer)
  set(copy ${original}_${sanitizer})
  get_target_property(type ${original} TYPE)
  if(type STREQUAL EXECUTABLE)
    add_executable(${copy})
  else()
    string(REPLACE _LIBRARY "" type ${type})
    add_library(${copy} ${type})
  endif()

  get_target_property(folder ${original} SOURCE_DIR)
  get_target_property(sources ${original} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    target_sources(${copy} PRIVATE ${source})
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS)
      get_property(values SOURCE ${source} TARGET_DIRECTORY ${original} PROPERTY ${property})
      set_property(SOURCE ${source} PROPERTY ${property} ${values})
    endforeach()
  endforeach()

  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS LINK_OPTIONS CXX_VISIBILITY_PRESET
                   VISIBILITY_INLINES_HIDDEN SKIP_BUILD_RPATH LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    get_property(values TARGET ${original} PROPERTY ${property})
    list(FILTER values EXCLUDE REGEX "^-static-lib|no-undefined")
    foreach(value IN LISTS values)
      if(TARGET ${value}_${sanitizer})
        string(APPEND value _${sanitizer})
      endif()
      set_property(TARGET ${copy} APPEND PROPERTY ${property} ${value})
    endforeach()
  endforeach()

  get_target_property(by_folder ${original} UNITY_BUILD)
  if(by_folder)
    compile_by_folder(${copy})
  endif()

  # Warnings are the ordinary build's business: instrumentation makes GCC give false ones. So is lint.
  target_compile_options(${copy} BEFORE PRIVATE -O1)  # unless the original has chosen a level
  target_compile_options(${copy} PRIVATE -w -UNDEBUG ${${sanitizer}_flags})
  target_link_options(${copy} PRIVATE ${${sanitizer}_flags})
  set_target_properties(${copy} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

if(TARGET unit_tests)
  sanitized_copy(memguard_analysis asan)
  sanitized_copy(unit_tests asan)
  set_target_properties(unit_tests_asan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/analysis/unit)
  add_test(NAME unit_tests_asan COMMAND unit_tests_asan)
endif()

# tests/process/guest/test_threads.py runs these.
foreach(original memguard_analysis memguard_preload cuda_sim guest_calls guest_stress)
  sanitized_copy(${original} tsan)
endforeach()
set_target_properties(memguard_preload_tsan cuda_sim_tsan PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tsan)
set_target_properties(memguard_preload_tsan PROPERTIES OUTPUT_NAME memguard)
set_target_properties(cuda_sim_tsan PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
add_dependencies(guest_stress_tsan memguard_preload_tsan)
# ThreadSanitizer calls dlsym and mmap while it starts, before instrumented code can run.
file(GLOB early CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/interpose/attach/*.cpp ${PROJECT_SOURCE_DIR}/interpose/frontends/host_pages/*.cpp)
set_source_files_properties(${early} PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
