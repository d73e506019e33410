# The harnesses replay their corpus here. The script `fuzz` builds them with libFuzzer.
add_compile_options(-O0)
add_library(fuzz_replay OBJECT replay.cpp)

function(harness name library)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_replay ${library})
  file(GLOB corpus CONFIGURE_DEPENDS corpus/${name}/*)
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${corpus})
endfunction()

harness(options memguard_analysis)
harness(suppressions memguard_analysis)
harness(table memguard_analysis)
if(TARGET memguard_logs)
  harness(log memguard_logs)
endif()
