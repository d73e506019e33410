// A library that links the driver, as a Python extension does, and is itself loaded RTLD_LOCAL.
#include <dlfcn.h>

#define DRIVER(function) function
#include "tests/attach/column.h"

extern "C" void plugin_download() { download_column(); }

// RTLD_DEFAULT covers the caller's own local scope, so the answer shows whom dlsym took for its caller.
extern "C" bool plugin_finds_itself() { return dlsym(RTLD_DEFAULT, "plugin_download") != nullptr; }

// The next library after this one is the driver, and after the preload there is none that has this name.
extern "C" bool plugin_finds_next() { return dlsym(RTLD_NEXT, "cuDeviceGetName") != nullptr; }
