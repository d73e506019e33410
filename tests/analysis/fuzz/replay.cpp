// Stands in for libFuzzer: runs a harness on each file named, and on its beginnings.
#include <fstream>
#include <iterator>
#include <vector>

#include "tests/analysis/fuzz/harness.h"

int main(int argc, char** argv) {
  memguard::fuzz::expect(argc > 1, "some file is named");
  for (int i = 1; i < argc; ++i) {
    std::puts(argv[i]);
    std::fflush(stdout);
    std::ifstream file(argv[i], std::ios::binary);
    memguard::fuzz::expect(file.is_open(), "the file can be read");
    const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    for (size_t size = 0; size < bytes.size(); size += 1 + size / 32)
      LLVMFuzzerTestOneInput(bytes.data(), size);
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
}
