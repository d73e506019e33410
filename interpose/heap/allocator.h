// The allocator that the program would have had: the C library's, or one that is linked or preloaded.
#pragma once

namespace memguard::heap {

// Finds it at the first call. False during that search, which may itself allocate.
bool start();
// False beside a sanitizer, whose own view of the heap must stay whole.
bool may_record();

}  // namespace memguard::heap

#define MEMGUARD_EXPORTED_AS(symbol) asm(#symbol) __attribute__((visibility("default")))
