// Its constructor waits for a thread that uses the GPU, while the loader's lock is held.
#include <thread>

#include "tests/process/guest/calls.h"

namespace {

[[gnu::constructor]] void load() {
  std::thread([] {
    memguard::test::enter_context();
    memguard::test::round_trip();
  }).join();
}

}  // namespace
