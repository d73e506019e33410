// Makes the sparse download from each place where code runs outside main().
#include <cstdlib>

#include "tests/process/guest/calls.h"

namespace {

using memguard::test::column_from_scratch;
using memguard::test::say;

struct Global {
  Global() { say("constructor", column_from_scratch()); }
  ~Global() { say("destructor", column_from_scratch()); }
} g_global;

struct OfThread {
  ~OfThread() { say("thread_local_destructor", column_from_scratch()); }
};

}  // namespace

int main() {
  thread_local const OfThread of_thread;
  std::atexit([] { say("atexit", column_from_scratch()); });
}
