// faults_endurance WORK COUNT [wait]: does one thing many times, and says what memory it holds after a tenth
// of them and at the end. With `wait` it lives on until its input ends.
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

#include "tests/process/guest/calls.h"

namespace memguard::test {
namespace {

long resident_bytes() {
  FILE* file = std::fopen("/proc/self/statm", "r");
  long pages = 0;
  MUST(file != nullptr && std::fscanf(file, "%*d %ld", &pages) == 1);
  std::fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

// 0 if there is no table.
long table_bytes() {
  glob_t found{};
  struct stat status {};
  if (glob(("/dev/shm/memguard." + std::to_string(getpid()) + ".*").c_str(), 0, nullptr, &found) == 0)
    stat(found.gl_pathv[0], &status);
  globfree(&found);
  return status.st_size;
}

CUdeviceptr g_buffer = 0;

// Sizes vary and lives overlap, so that ended ranges are split and partly reused.
void cycle(long round) {
  static std::array<CUdeviceptr, 61> live{};
  CUdeviceptr& slot = live[round % live.size()];
  MUST(slot == 0 || cuMemFree(slot) == CUDA_SUCCESS);
  MUST_WORK(cuMemAlloc(&slot, 1 + round * 2654435761 % 4099));
}

void repeat(long) { MUST(overrun(g_buffer) == CUDA_ERROR_INVALID_VALUE); }
void thread(long) {
  std::thread([] {
    enter_context();
    round_trip();
  }).join();
}
void hold(long) { small_buffer(); }
void site(long round) { MUST(overrun_from_site(g_buffer, round) == CUDA_ERROR_INVALID_VALUE); }

struct Work {
  const char* name;
  void (*step)(long round);
};
constexpr Work kWorks[] = {
    {"cycles", cycle}, {"repeats", repeat}, {"threads", thread}, {"holdings", hold}, {"sites", site}};

}  // namespace
}  // namespace memguard::test

int main(int argc, char** argv) {
  using namespace memguard::test;
  MUST(argc >= 3);
  void (*step)(long) = nullptr;
  for (const Work& work : kWorks) step = std::strcmp(work.name, argv[1]) == 0 ? work.step : step;
  MUST(step != nullptr);
  enter_context();
  g_buffer = small_buffer();
  const long count = std::atol(argv[2]);
  for (long round = 0; round < count; ++round) {
    if (round == count / 10) {
      say("early_resident", resident_bytes());
      say("early_table", table_bytes());
    }
    step(round);
  }
  say("late_resident", resident_bytes());
  say("late_table", table_bytes());
  say("column", download_column(sparse_grid()));
  if (argc > 3) std::getchar();
}
