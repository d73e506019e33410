// It needs the early library, so its constructor must not run until that one's has ended.
#include "tests/process/guest/calls.h"

extern "C" bool early_library_is_ready;

namespace {

[[gnu::constructor]] void second() { MUST(early_library_is_ready); }

}  // namespace
