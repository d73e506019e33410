// The frame of a case program, for any vendor: `program NAME...` runs the named cases, `--list` names them.
//
// A case makes its calls and notes what came of them. The test that runs it knows what to expect with and
// without memguard. CHECK is for what must hold either way.
#pragma once

#include <cstdint>

namespace memguard::test {

using CaseFunction = void (*)(bool faulty);

// Registers `name`, and with `has_twin` also `name.twin`, which runs with `faulty` false.
bool add_case(const char* name, CaseFunction function, bool has_twin);

// Runs before each case; a vendor's support library sets up its context here.
bool set_case_prologue(void (*prologue)());

// Leaves the process after this case, which has spoiled it for others.
void end_process_after_case();

// Prints `key=value`. Keys that begin with `at_` are for addresses, which differ from run to run.
void note(const char* key, long long value);
void note(const char* key, const char* value);
void note_unsigned(const char* key, std::uint64_t value);

// Fails the case, and unwinds it, unless the values are equal.
void check_equal(long long actual, long long expected, const char* text, const char* file, int line);

}  // namespace memguard::test

#define CHECK_EQ(actual, expected)                                                                         \
  ::memguard::test::check_equal(static_cast<long long>(actual), static_cast<long long>(expected), #actual, \
                                __FILE__, __LINE__)
#define CHECK(condition) CHECK_EQ(static_cast<bool>(condition), true)
// Every vendor's code for success is 0.
#define OK(call) CHECK_EQ(call, 0)

#define MEMGUARD_DEFINE_CASE(name, has_twin)                                               \
  void case_##name(bool faulty);                                                           \
  const bool registered_##name = ::memguard::test::add_case(#name, case_##name, has_twin); \
  void case_##name([[maybe_unused]] bool faulty)

// A case by itself, and a faulty case with its correct twin, told apart by `faulty`.
#define CASE(name) MEMGUARD_DEFINE_CASE(name, false)
#define CASE_AND_TWIN(name) MEMGUARD_DEFINE_CASE(name, true)
