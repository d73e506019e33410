// What a patched launch is told, and what it notes. A sheet lies in device memory: its head, its
// instructions, the addresses that it has loaded, and last its bounds. Its answer has the same layout in host
// memory, which outlives a fault, and gets only the words that the host has to judge. nvcc reads this file
// too.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
// A patch has 24 registers. What is rare must stay out of line, or the usual access would spill them.
#define MEMGUARD_PATCH static __device__ __forceinline__
#define MEMGUARD_RARE static __device__ __noinline__
#define MEMGUARD_ROLLED _Pragma("unroll 1")
#else
#define MEMGUARD_PATCH inline
#define MEMGUARD_RARE inline
#define MEMGUARD_ROLLED
#endif

namespace memguard::inside {

// What new memory is filled with: a NaN as fp16, bf16, fp32 and fp64.
constexpr uint32_t kUnwritten = 0x7ffd7ffb;

enum Deed : uint32_t {
  kReads = 1,
  kWrites = 1 << 1,   // an atomic does both
  kAtStart = 1 << 2,  // of bounds that follow others
  kAtEnd = 1 << 3,
  kInAnswer = 1 << 4,
};

// One block that the launch was given. They are sorted, and do not overlap.
struct alignas(16) Bounds {
  static constexpr uint64_t kBeside = 1;  // it borders another, so how far it is used is noted
  static constexpr uint64_t kFollows = 1 << 1;
  static constexpr uint64_t kTold = 1 << 2;  // the answer gets its deeds
  static constexpr uint64_t kMayBeFilled = 1 << 3;

  uint64_t begin;
  uint64_t end;
  uint64_t traits;
  uint64_t deeds;  // of all instructions
};

// Bytes where an access of one instruction is no news. It is loaded and stored whole.
struct alignas(16) Window {
  uint64_t begin;
  uint32_t size;
  uint32_t tag;  // of the instruction; 0 while the place is free
};

// Each word only grows, so threads need no lock. 0 stands for nothing.
struct Instruction {
  Window quiet;
  uint64_t deeds;
  // The lowest and the highest bounds that it has touched, each with how far: see touch_word().
  uint64_t lowest;
  uint64_t highest;
  // Its bytes outside all bounds.
  uint64_t inverted_begin;
  uint64_t end;
  uint64_t inverted_unwritten;  // the address of a word that held the fill
};
static_assert(sizeof(Instruction) == 64);

constexpr uint64_t kExactReach = 256;
constexpr unsigned kReachBits = 44;
constexpr uint64_t kMostReach = (uint64_t{1} << kReachBits) - 1;
constexpr uint32_t kMostBounds = 2048;
// An instruction takes one of the places after its own. If those are taken, only a stray one takes a spare.
constexpr uint32_t kProbes = 8;
constexpr uint32_t kSpare = 8;
constexpr uint32_t kMostLoaded = 32;

// The high halves that an address of known memory may have.
struct alignas(8) Halves {
  uint32_t first;
  uint32_t count;
};

struct alignas(16) Sheet {
  enum : uint64_t {
    kAnswered = 1,  // at all
    kSuspect = 1 << 1,
    kMetFill = 1 << 2,
    kMovedFill = 1 << 3,  // it has stored the fill too, and so is copying it
    kLoadedMany = 1 << 4,
  };
  Halves halves;
  uint32_t homes;  // the places at which the search for an instruction may begin
  uint32_t bounds_count;
  uint64_t answer;  // its address
  uint64_t events;
};

MEMGUARD_PATCH uint32_t places_for(uint32_t homes) { return homes + kProbes + kSpare; }
MEMGUARD_PATCH Instruction* instructions_of(Sheet* sheet) {
  return reinterpret_cast<Instruction*>(sheet + 1);
}
MEMGUARD_PATCH uint64_t* loaded_of(Sheet* sheet, uint32_t homes) {
  return reinterpret_cast<uint64_t*>(instructions_of(sheet) + places_for(homes));
}
MEMGUARD_PATCH Bounds* bounds_of(Sheet* sheet, uint32_t homes) {
  return reinterpret_cast<Bounds*>(loaded_of(sheet, homes) + kMostLoaded);
}

// Instructions are 16 bytes apart.
MEMGUARD_PATCH uint32_t tag_of(uint64_t pc) { return static_cast<uint32_t>(pc >> 4) | 1U << 31; }

// `rank` counts from 1: upwards for the highest bounds, and downwards from kMostBounds for the lowest.
MEMGUARD_PATCH uint64_t touch_word(uint64_t rank, uint64_t reach) {
  return rank << kReachBits | (reach < kMostReach ? reach : kMostReach);
}

}  // namespace memguard::inside
