// A library that the program links. Its constructor runs before memguard's own, and its destructor after.
#include <dlfcn.h>

#include "tests/process/guest/calls.h"

extern "C" {
bool early_library_is_ready = false;
}

namespace memguard::test {
namespace {

[[gnu::constructor]] void first() {
  // The search for an absent vendor must not start other libraries before their time.
  MUST(dlsym(RTLD_DEFAULT, "hipMemcpy") == nullptr && dlsym(RTLD_NEXT, "hipMemcpy") == nullptr);
  say("library_constructor", column_from_scratch());
  early_library_is_ready = true;
}
[[gnu::destructor]] void last() { say("library_destructor", column_from_scratch()); }

}  // namespace
}  // namespace memguard::test
