# Vendor-neutral code that the preload and the command share.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/logs/[^/]*$")
add_library(memguard_analysis STATIC ${sources})
target_link_libraries(memguard_analysis PUBLIC fmt_headers PRIVATE Boost::headers rt)
set_target_properties(memguard_analysis PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
compile_by_folder(memguard_analysis)
