// faults_victim COUNTER [PAUSE]: makes findings and changes its table until it is killed, or SIGTERM ends it.
// The file COUNTER holds two words: whether it has started, and how many faulty calls have returned.
// Every fourth of those comes from a new site, and the others from one.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>

#include "tests/process/guest/calls.h"

namespace {
volatile std::sig_atomic_t g_stop = 0;
}

int main(int argc, char** argv) {
  using namespace memguard::test;
  MUST(argc >= 2);
  std::signal(SIGTERM, [](int) { g_stop = 1; });
  void* page = mmap(nullptr, 16, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
  MUST(page != MAP_FAILED);
  auto* words = static_cast<volatile std::uint64_t*>(page);
  words[0] = 1;

  enter_context();
  const CUdeviceptr grid = sparse_grid();
  for (unsigned call = 0; g_stop == 0; ++call) {
    round_trip();
    const CUdeviceptr buffer = small_buffer();
    MUST(call % 4 == 3 ? overrun_from_site(buffer, call / 4) != CUDA_SUCCESS : download_column(grid) == 0);
    words[1] = call + 1;
    if (argc > 2) usleep(std::atoi(argv[2]));
  }
}
