// A few driver calls, right and wrong, for programs whose subject is the process around them.
// They need no main() and throw nothing, so constructors, exit handlers and any thread can use them.
#pragma once

#include <cuda.h>

#include <cstddef>

// Ends the process at once, with status 3, unless the condition holds.
#define MUST(condition) ((condition) ? void() : ::memguard::test::die(#condition, __FILE__, __LINE__))
#define MUST_WORK(call) MUST((call) == 0)

namespace memguard::test {

constexpr std::size_t kBlock = 2 << 20;

[[noreturn]] void die(const char* text, const char* file, int line);
// Prints `key=value` without stdio's buffer.
void say(const char* key, long long value);

// Makes device 0's primary context current on this thread.
void enter_context();
// Maps a new block at `address`. The mapping alone keeps its memory alive.
void map_block(CUdeviceptr address);

// Blocks 0, 2 and 4 of six, each with its number in its first byte.
CUdeviceptr sparse_grid();
// Downloads the first bytes of blocks 2 and 4, which the bare driver rejects. Gives 0 if they arrive with
// their neighbours intact, the driver's code if nothing arrives, and kWrongBytes otherwise.
int download_column(CUdeviceptr grid);
constexpr int kWrongBytes = -1;
// All of that, from nothing.
int column_from_scratch();

CUdeviceptr small_buffer();
// Reads past the end of a small_buffer().
CUresult overrun(CUdeviceptr buffer);
// The same, from a stack that differs for each value of the low 12 bits of `site`.
CUresult overrun_from_site(CUdeviceptr buffer, unsigned site);
// Makes any call from a stack that differs for each value of the low `bits` of `site`.
CUresult from_site(unsigned site, int bits, CUresult (*call)(CUdeviceptr), CUdeviceptr buffer);
// Allocates, uploads, downloads, compares and frees.
void round_trip();

}  // namespace memguard::test
