/* Tells memguard of the blocks that an allocator of your own hands out of GPU or pinned memory, so that it
 * can tell one block from the next. There is nothing to link but the dynamic loader (-ldl before glibc 2.34),
 * and without the preload both calls do nothing. Any thread may call them, under the allocator's lock too. */
#ifndef MEMGUARD_H
#define MEMGUARD_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <dlfcn.h>
#include <stddef.h>

/* Looks a function up once. A weak reference would stay null in a program that is not position-independent.
 */
static __inline__ void* memguard_function_(const char* name, void** known) {
  void* function = __atomic_load_n(known, __ATOMIC_RELAXED);
  if (!function) {
    function = dlsym(NULL /* RTLD_DEFAULT */, name);
    if (!function) {
      dlerror();
      function = known;
    }
    __atomic_store_n(known, function, __ATOMIC_RELAXED);
  }
  return function == known ? NULL : function;
}

/* Call it before the block's first use. `size` is what was asked for. `stream` is the one that the block
 * belongs to, or null. */
static __inline__ void memguard_block_made(const void* block, size_t size, void* stream) {
  static void* known;
  void* found = memguard_function_("memguard_block_made", &known);
  void (*made)(const void*, size_t, void*);
  __builtin_memcpy(&made, &found, sizeof made);
  if (made) made(block, size, stream);
}

/* Call it before the block's bytes can be handed out again. */
static __inline__ void memguard_block_ended(const void* block) {
  static void* known;
  void* found = memguard_function_("memguard_block_ended", &known);
  void (*ended)(const void*);
  __builtin_memcpy(&ended, &found, sizeof ended);
  if (ended) ended(block);
}
/* NOLINTEND(modernize-*) */

#endif
