// One process exports a buffer, and another opens it and copies from it.
// The argument says what the exporter does in between: `keep`, `free` or `exit`.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tests/frontends/hip/api.h"

using namespace memguard::hip;

namespace {

constexpr int kValue = 4711;

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "could not %s\n", what);
  std::exit(1);
}

void signal_peer(int peer) { require(write(peer, "", 1) == 1, "signal the other process"); }

// It also returns when the other process has gone.
void await_peer(int peer) {
  char byte = 0;
  require(read(peer, &byte, 1) >= 0, "hear the other process");
}

void export_buffer(int peer, std::string_view afterwards) {
  void* buffer = nullptr;
  IpcHandle handle{};
  require(hipMalloc(&buffer, 4096) == kSuccess, "allocate");
  require(hipMemcpy(buffer, &kValue, sizeof kValue, kHostToDevice) == kSuccess, "upload");
  require(hipIpcGetMemHandle(&handle, buffer) == kSuccess, "export");
  require(write(peer, &handle, sizeof handle) == sizeof handle, "send the handle");
  await_peer(peer);
  if (afterwards == "exit") return;
  if (afterwards == "free") require(hipFree(buffer) == kSuccess, "free");
  signal_peer(peer);
  await_peer(peer);
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 2, "tell what to do: pass keep, free or exit");
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "make a socket pair");
  const pid_t exporter = fork();
  close(ends[exporter == 0 ? 0 : 1]);
  if (exporter == 0) {
    export_buffer(ends[1], argv[1]);
    return 0;
  }

  IpcHandle handle{};
  void* buffer = nullptr;
  require(read(ends[0], &handle, sizeof handle) == sizeof handle, "receive the handle");
  Version version{};
  require(hipRuntimeGetVersion(&version.number) == kSuccess, "start HIP");
  const unsigned lazy_peer_access = version.at_least(6) ? 1 : 0;
  require(hipIpcOpenMemHandle(&buffer, handle, lazy_peer_access) == kSuccess, "import");
  signal_peer(ends[0]);
  await_peer(ends[0]);
  if (std::string_view(argv[1]) == "exit") waitpid(exporter, nullptr, 0);

  int value = 0;
  std::printf("exporter=%d\n", exporter);
  std::printf("result=%d\n", hipMemcpy(&value, buffer, sizeof value, kDeviceToHost));
  std::printf("bytes=%s\n", value == kValue ? "right" : "wrong");
  require(hipIpcCloseMemHandle(buffer) == kSuccess, "close the import");
  close(ends[0]);
  waitpid(exporter, nullptr, 0);
}
