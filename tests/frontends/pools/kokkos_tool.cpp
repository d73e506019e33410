// A user's own Kokkos tool, which has only one of the two callbacks that memguard wants.
#include <cstdint>
#include <cstdio>

struct Space {
  char name[64];
};

extern "C" void kokkosp_allocate_data(Space space, const char* label, const void*, uint64_t size) {
  std::printf("tool_saw_%s=%s %d\n", label, space.name, static_cast<int>(size));
}
