// Its constructor waits for a thread that uses the GPU, while the loader's lock is held. FAULTY_IN names who
// makes faulty calls then: the `thread` or the `constructor`.
#include <cstdlib>
#include <cstring>
#include <thread>

#include "tests/process/guest/calls.h"

namespace memguard::test {
namespace {

void make_calls(const char* who) {
  enter_context();
  round_trip();
  const char* faulty = std::getenv("FAULTY_IN");
  if (faulty == nullptr || std::strcmp(faulty, who) != 0) return;
  say("column", column_from_scratch());
  const CUdeviceptr buffer = small_buffer();
  say("overrun", overrun(buffer));
  say("overlap", cuMemcpyDtoD(buffer + 1, buffer, 200));
  say("bad_free", cuMemFree(buffer + 1));
}

[[gnu::constructor]] void load() {
  std::thread(make_calls, "thread").join();
  make_calls("constructor");
}

}  // namespace

extern "C" int overrun_later() { return overrun(small_buffer()); }

}  // namespace memguard::test
