// The few ways in which the threads of a launch share a sheet's words: for nvcc, and the same for a CPU, on
// which the tests run the patch.
#pragma once

#include <cstring>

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

struct Four {
  uint32_t x, y, z, w;
};

#ifdef __CUDACC__

MEMGUARD_PATCH void* memory_at(uint64_t address) { return reinterpret_cast<void*>(address); }
MEMGUARD_PATCH uint32_t own_grid() {
  uint32_t number;
  asm("mov.u32 %0, %%gridid;" : "=r"(number));
  return number;
}

// Atomics on one word take turns. So of the threads of a warp that would make the same, only the first does.
MEMGUARD_PATCH unsigned alike_in_warp(const void* word, uint64_t value) {
  const unsigned active = __activemask();
  return __match_any_sync(active, reinterpret_cast<uint64_t>(word)) & __match_any_sync(active, value);
}
MEMGUARD_PATCH bool is_first_of(unsigned threads) {
  uint32_t below;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
  return (threads & below) == 0;
}

MEMGUARD_PATCH bool is_first_in_warp(const void* word, uint64_t value) {
  return is_first_of(alike_in_warp(word, value));
}

// These give the old value. CUDA's own would first ask which kind of memory it is.
MEMGUARD_PATCH uint64_t fetch_max(uint64_t& word, uint64_t value) {
  asm volatile("atom.global.max.u64 %0, [%1], %0;" : "+l"(value) : "l"(&word) : "memory");
  return value;
}
MEMGUARD_PATCH uint64_t fetch_or(uint64_t& word, uint64_t bits) {
  asm volatile("atom.global.or.b64 %0, [%1], %0;" : "+l"(bits) : "l"(&word) : "memory");
  return bits;
}
MEMGUARD_PATCH uint64_t take_if_free(uint64_t& word, uint64_t value) {
  asm volatile("atom.global.cas.b64 %0, [%1], 0, %0;" : "+l"(value) : "l"(&word) : "memory");
  return value;
}
MEMGUARD_PATCH uint32_t take_if_free(uint32_t& word, uint32_t value) {
  const unsigned alike = alike_in_warp(&word, value);
  if (is_first_of(alike))
    asm volatile("atom.global.cas.b32 %0, [%1], 0, %0;" : "+r"(value) : "l"(&word) : "memory");
  return __shfl_sync(alike, value, __ffs(alike) - 1);
}
MEMGUARD_PATCH void fence() { __threadfence(); }
MEMGUARD_PATCH void fence_to_host() { __threadfence_system(); }

// Of 16 bytes, or of 8 with zeros after them.
MEMGUARD_PATCH Four fresh_words(uint64_t address, uint32_t size) {
  Four words{};
  if (size == sizeof words) {
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(address));
  } else {
    asm volatile("ld.volatile.global.v2.u32 {%0, %1}, [%2];" : "=r"(words.x), "=r"(words.y) : "l"(address));
  }
  return words;
}

// These two use the cache, so the load may give an older value.
MEMGUARD_PATCH Window load_whole(const Window& from) {
  Four words;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(&from));
  Window value;
  memcpy(&value, &words, sizeof value);
  return value;
}
MEMGUARD_PATCH void store_whole(Window& to, const Window& value) {
  Four words;
  memcpy(&words, &value, sizeof value);
  asm volatile("st.global.v4.u32 [%4], {%0, %1, %2, %3};" ::"r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w), "l"(&to));
}

#else

// Whoever runs it there says where the device's bytes are and which grid it is, and runs one thread at a
// time.
void* memory_at(uint64_t address);
uint32_t own_grid();

inline bool is_first_in_warp(const void*, uint64_t) { return true; }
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
inline Four fresh_words(uint64_t address, uint32_t size) {
  Four words{};
  std::memcpy(&words, memory_at(address), size);
  return words;
}
inline Window load_whole(const Window& from) { return from; }
inline void store_whole(Window& to, const Window& value) { to = value; }

#endif

MEMGUARD_PATCH uint32_t fresh_word(uint64_t address) {
  return fresh(*static_cast<const uint32_t*>(memory_at(address)));
}

// These say whether it was this thread that changed the word.
MEMGUARD_PATCH bool raise_to(uint64_t& word, uint64_t value) {
  return fresh(word) < value && is_first_in_warp(&word, value) && fetch_max(word, value) < value;
}
MEMGUARD_PATCH bool add_bits(uint64_t& word, uint64_t bits) {
  return (fresh(word) & bits) != bits && is_first_in_warp(&word, bits) &&
         (fetch_or(word, bits) & bits) != bits;
}

}  // namespace memguard::inside
