# Reading and summarising logs. Only the command needs it, so tools/ adds this folder.
find_package(simdjson REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(memguard_logs STATIC ${sources})
target_compile_definitions(memguard_logs PRIVATE ZLIB_CONST)
target_link_libraries(memguard_logs PUBLIC memguard_analysis PRIVATE simdjson::simdjson ZLIB::ZLIB)
compile_by_folder(memguard_logs)
