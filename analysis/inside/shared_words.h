// The few ways in which the threads of a launch share a sheet's words: for nvcc, and the same for a CPU, on
// which the tests run the patch.
#pragma once

#include "analysis/inside/sheet.h"

namespace memguard::inside {

// It passes the multiprocessor's own cache, and so leaves nothing there that the kernel could read later.
template <class Word>
MEMGUARD_PATCH Word fresh(const Word& word) {
  return *static_cast<const volatile Word*>(&word);
}
template <class Word>
MEMGUARD_PATCH void put(Word& word, Word value) {
  *static_cast<volatile Word*>(&word) = value;
}

#ifdef __CUDACC__

MEMGUARD_PATCH void* memory_at(uint64_t address) { return reinterpret_cast<void*>(address); }

using Wide = unsigned long long;
MEMGUARD_PATCH Wide* wide(uint64_t& word) { return reinterpret_cast<Wide*>(&word); }

// These give the old value.
MEMGUARD_PATCH uint64_t fetch_max(uint64_t& word, uint64_t value) {
  return atomicMax(wide(word), Wide{value});
}
MEMGUARD_PATCH uint64_t fetch_or(uint64_t& word, uint64_t bits) { return atomicOr(wide(word), Wide{bits}); }
MEMGUARD_PATCH uint64_t take_if_free(uint64_t& word, uint64_t value) {
  return atomicCAS(wide(word), 0, value);
}
MEMGUARD_PATCH uint32_t take_if_free(uint32_t& word, uint32_t value) { return atomicCAS(&word, 0, value); }
MEMGUARD_PATCH void fence() { __threadfence(); }
MEMGUARD_PATCH void fence_to_host() { __threadfence_system(); }

// These two use the cache, so the load may give an older value.
template <class Sixteen>
MEMGUARD_PATCH Sixteen load_whole(const Sixteen& from) {
  uint4 words;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(&from));
  Sixteen value;
  memcpy(&value, &words, sizeof value);
  return value;
}
MEMGUARD_PATCH void store_whole(Window& to, const Window& value) {
  uint4 words;
  memcpy(&words, &value, sizeof value);
  asm volatile("st.global.v4.u32 [%4], {%0, %1, %2, %3};" ::"r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w), "l"(&to));
}

#else

// Whoever runs it there says where the device's bytes are, and runs one thread at a time.
void* memory_at(uint64_t address);

inline uint64_t fetch_max(uint64_t& word, uint64_t value) {
  const uint64_t old = word;
  if (value > old) word = value;
  return old;
}
inline uint64_t fetch_or(uint64_t& word, uint64_t bits) {
  return __atomic_fetch_or(&word, bits, __ATOMIC_RELAXED);
}
template <class Word>
Word take_if_free(Word& word, Word value) {
  return __sync_val_compare_and_swap(&word, Word{0}, value);
}
inline void fence() {}
inline void fence_to_host() {}
template <class Sixteen>
Sixteen load_whole(const Sixteen& from) {
  return from;
}
inline void store_whole(Window& to, const Window& value) { to = value; }

#endif

// These say whether it was this thread that changed the word.
MEMGUARD_PATCH bool raise_to(uint64_t& word, uint64_t value) {
  return fresh(word) < value && fetch_max(word, value) < value;
}
MEMGUARD_PATCH bool add_bits(uint64_t& word, uint64_t bits) {
  return (fresh(word) & bits) != bits && (fetch_or(word, bits) & bits) != bits;
}

}  // namespace memguard::inside
