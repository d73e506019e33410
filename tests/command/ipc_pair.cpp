// Two processes that share a buffer: `ipc_pair FATE`, where the exporter `keeps` or `frees` the buffer,
// `exits`, or is `killed`, after the importer has opened it and before the importer copies again.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string_view>

#include "tests/command/must.h"

namespace {

constexpr size_t kSize = 2 << 20;
constexpr unsigned char kValue = 0x5a;

template <typename Value>
void send(int descriptor, const Value& value) {
  if (write(descriptor, &value, sizeof value) != sizeof value) std::exit(4);
}

template <typename Value>
bool receive(int descriptor, Value& value) {
  return read(descriptor, &value, sizeof value) == sizeof value;
}

void export_buffer(std::string_view fate, int from_importer, int to_importer) {
  use_first_device();
  CUdeviceptr buffer = 0;
  CUipcMemHandle handle{};
  must(cuMemAlloc(&buffer, kSize));
  must(cuMemsetD8(buffer, kValue, kSize));
  must(cuCtxSynchronize());
  must(cuIpcGetMemHandle(&handle, buffer));
  send(to_importer, handle);

  char signal = 0;
  receive(from_importer, signal);
  if (fate == "exits") return;
  if (fate == "killed") std::raise(SIGKILL);
  if (fate == "frees") must(cuMemFree(buffer));
  send(to_importer, signal);
  receive(from_importer, signal);
}

void read_import(const char* key, CUdeviceptr imported) {
  std::array<unsigned char, 64> bytes{};
  const CUresult result = cuMemcpyDtoH(bytes.data(), imported, bytes.size());
  std::printf("%s=%d\n%s_byte=%d\n", key, result, key, bytes.back());
}

void import_buffer(pid_t exporter, int from_exporter, int to_exporter) {
  use_first_device();
  CUipcMemHandle handle{};
  CUdeviceptr imported = 0;
  if (!receive(from_exporter, handle)) std::exit(4);
  must(cuIpcOpenMemHandle(&imported, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  std::printf("exporter=%d\nimporter=%d\n", exporter, getpid());
  read_import("before", imported);

  char signal = 0;
  send(to_exporter, signal);
  const bool alive = receive(from_exporter, signal);
  if (!alive) waitpid(exporter, nullptr, 0);
  read_import("after", imported);
  cuIpcCloseMemHandle(imported);
  close(to_exporter);
  if (alive) waitpid(exporter, nullptr, 0);
}

}  // namespace

int main(int count, char** arguments) {
  std::array<int, 2> down{};
  std::array<int, 2> up{};
  if (count != 2 || pipe(down.data()) != 0 || pipe(up.data()) != 0) return 2;
  // Before any CUDA call: a context does not survive a fork.
  const pid_t exporter = fork();
  close(exporter == 0 ? down[1] : down[0]);
  close(exporter == 0 ? up[0] : up[1]);
  if (exporter == 0) export_buffer(arguments[1], down[0], up[1]);
  if (exporter > 0) import_buffer(exporter, up[0], down[1]);
  return exporter < 0 ? 2 : 0;
}
