// A check states what a driver answers. A mismatch is printed, and the check goes on.
#pragma once

#include <string>

namespace memguard::conformance {

enum class Risk {
  kNone,
  kProcess,  // it crashes, or leaves the process unfit for other checks
  kContext,  // it makes the GPU fault, or might: only with --fatal
};

struct Check {
  Check(const char* title, Risk danger, void (*function)());

  const char* name;
  Risk risk;
  void (*run)();
};

#define RISKY_CHECK(name, risk)                             \
  static void name();                                       \
  static const Check check_##name(#name, Risk::risk, name); \
  static void name()
#define CHECK(name) RISKY_CHECK(name, kNone)

/// Says what the following steps are about, in loops and helpers.
void about(const std::string& subject);
void begin_step(int line, const char* text);
void compare(const std::string& observed, const std::string& expected);
void compare(long long observed, long long expected);
void expect_segfault(bool expected);

/// Ends the check without a verdict, for a driver or machine that lacks something.
[[noreturn]] void skip(const char* reason);

/// The second process of the IPC check.
int run_importer();

// Codes are written as numbers, since that is how the documentation's tables give them.
#define EXPECT(observed, expected)   \
  do {                               \
    begin_step(__LINE__, #observed); \
    compare(observed, expected);     \
  } while (false)
#define OK(call)                 \
  do {                           \
    begin_step(__LINE__, #call); \
    compare(call, 0);            \
  } while (false)
#define SEGFAULTS(call)                       \
  do {                                        \
    begin_step(__LINE__, #call);              \
    expect_segfault(true);                    \
    compare(std::to_string(call), "SIGSEGV"); \
    expect_segfault(false);                   \
  } while (false)

}  // namespace memguard::conformance
