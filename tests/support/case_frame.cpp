#include "tests/support/case_frame.h"

#include <sys/stat.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace memguard::test {
namespace {

struct Case {
  std::string name;
  CaseFunction function;
  bool faulty;
};

struct CheckFailed {};

std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

void (*case_prologue)() = nullptr;
bool process_spoiled = false;

const Case* find_case(const char* name) {
  for (const Case& candidate : cases()) {
    if (candidate.name == name) return &candidate;
  }
  return nullptr;
}

// The size of the log tells the test which records belong to which case.
void print_mark(const Case& next) {
  struct stat log {};
  if (const char* path = std::getenv("MEMGUARD_LOG")) stat(path, &log);
  for (FILE* stream : {stdout, stderr}) {
    std::fprintf(stream, "== case %s log %lld\n", next.name.c_str(), static_cast<long long>(log.st_size));
  }
}

bool passes(const Case& chosen) {
  try {
    if (case_prologue != nullptr) case_prologue();
    chosen.function(chosen.faulty);
    return true;
  } catch (const CheckFailed&) {
    return false;
  }
}

int run(int count, char** names) {
  for (int i = 0; i < count; ++i) {
    if (find_case(names[i]) != nullptr) continue;
    std::fprintf(stderr, "no case is named '%s'; --list names them\n", names[i]);
    return 2;
  }
  for (int i = 0; i < count && !process_spoiled; ++i) {
    const Case& chosen = *find_case(names[i]);
    print_mark(chosen);
    const bool passed = passes(chosen);
    std::puts(passed ? "== passed" : "== failed");
    if (!passed) return 1;  // it may have left a capture open or the context dead
  }
  return 0;
}

}  // namespace

bool add_case(const char* name, CaseFunction function, bool has_twin) {
  cases().push_back({name, function, true});
  if (has_twin) cases().push_back({std::string(name) + ".twin", function, false});
  return true;
}

bool set_case_prologue(void (*prologue)()) {
  case_prologue = prologue;
  return true;
}

void end_process_after_case() { process_spoiled = true; }

void note(const char* key, long long value) { std::printf("%s=%lld\n", key, value); }

void note(const char* key, const char* value) { std::printf("%s=%s\n", key, value); }

void note_unsigned(const char* key, std::uint64_t value) { std::printf("%s=%" PRIu64 "\n", key, value); }

void check_equal(long long actual, long long expected, const char* text, const char* file, int line) {
  if (actual == expected) return;
  std::printf("%s:%d: %s is %lld, not %lld\n", file, line, text, actual, expected);
  throw CheckFailed{};
}

}  // namespace memguard::test

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // a crash must not lose what came before it
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s --list | CASE...\n", argv[0]);
    return 2;
  }
  if (std::strcmp(argv[1], "--list") != 0) return memguard::test::run(argc - 1, argv + 1);
  for (const auto& listed : memguard::test::cases()) std::puts(listed.name.c_str());
  return 0;
}
