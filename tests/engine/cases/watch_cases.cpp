// The CPU's accesses to pinned memory under queued copies, and races that do not strike.
#include <dlfcn.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <thread>
#include <vector>

#include "tests/support/stream_scene.h"
#include "tests/support/unwrapped.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kSize = 8192;
constexpr std::size_t kPart = 5000;  // a page, and the start of the next

// Pinned ones, device sevens, and a stream that is behind the CPU.
struct Staging {
  CUstream stream = nullptr;
  unsigned char* host = nullptr;
  Address device = allocate_device(kSize);

  Staging() {
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuMemAllocHost(reinterpret_cast<void**>(&host), kSize));
    std::memset(host, 1, kSize);
    OK(cuMemsetD8(device, 7, kSize));
    OK(cuCtxSynchronize());
    hold(stream);
  }
  ~Staging() { release_holds(); }
  void upload(bool faulty) const {
    OK(cuMemcpyHtoDAsync(device, host, kPart, stream));
    if (!faulty) finish(stream);
  }
  void download(bool faulty) const {
    OK(cuMemcpyDtoHAsync(host, device, kPart, stream));
    if (!faulty) finish(stream);
  }
  // The device is to have `value` in the copy's bytes, and sevens after them.
  void expect_uploaded(unsigned char value = 1) const {
    Bytes bytes(kSize);
    Bytes wanted(kSize, 7);
    std::memset(wanted.data(), value, kPart);
    finish();
    OK(cuMemcpyDtoH(bytes.data(), device, kSize));
    note("bytes", bytes == wanted ? "right" : "wrong");
  }
  void note_busy() const { note("busy", cuStreamQuery(stream) == CUDA_ERROR_NOT_READY); }
};

void upload_by_a_library(const Staging& staging, bool rewrites) {
  const auto path = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "libcusolver_stand_in.so";
  using Upload = int (*)(Address, void*, std::size_t, CUstream, bool);
  const auto upload = reinterpret_cast<Upload>(dlsym(dlopen(path.c_str(), RTLD_NOW), "upload_workspace"));
  CHECK_EQ(upload(staging.device, staging.host, kPart, staging.stream, rewrites), 0);
}

struct Pipe {
  std::array<int, 2> ends{};
  Pipe() { OK(pipe(ends.data())); }
  void fill(const void* from, std::size_t size) const { CHECK_EQ(write(ends[1], from, size), size); }
  void drain(void* to, std::size_t size) const { CHECK_EQ(read(ends[0], to, size), size); }
};

}  // namespace

// No sample has this byte.
CASE_AND_TWIN(store_under_an_upload) {
  const Staging staging;
  staging.upload(faulty);
  note_unsigned("at_fault", reinterpret_cast<Address>(staging.host + 123));
  staging.host[123] = 2;
  staging.expect_uploaded();
  CHECK_EQ(staging.host[123], 2);
}

CASE_AND_TWIN(store_under_a_librarys_upload) {
  const Staging staging;
  upload_by_a_library(staging, false);
  if (!faulty) finish(staging.stream);
  staging.host[123] = 2;
  staging.expect_uploaded();
}

CASE(library_reuses_its_workspace) {
  const Staging staging;
  upload_by_a_library(staging, true);
  staging.note_busy();
  staging.expect_uploaded();
}

CASE_AND_TWIN(memset_under_an_upload) {
  const Staging staging;
  staging.upload(faulty);
  std::memset(staging.host, 2, kSize);
  staging.expect_uploaded();
  CHECK(Bytes(staging.host, staging.host + kSize) == Bytes(kSize, 2));
}

CASE_AND_TWIN(load_under_a_download) {
  const Staging staging;
  staging.download(faulty);
  note("bytes", staging.host[999] == 7 && staging.host[kPart] == 1 ? "right" : "wrong");
}

CASE_AND_TWIN(read_call_under_an_upload) {
  const Staging staging;
  const Pipe pipe;
  pipe.fill(Bytes(kPart, 2).data(), kPart);
  staging.upload(faulty);
  pipe.drain(staging.host, kPart);
  staging.expect_uploaded();
}

CASE_AND_TWIN(write_call_under_a_download) {
  const Staging staging;
  const Pipe pipe;
  Bytes written(kPart);
  staging.download(faulty);
  pipe.fill(staging.host, kPart);
  pipe.drain(written.data(), kPart);
  note("bytes", written == Bytes(kPart, 7) ? "right" : "wrong");
}

CASE_AND_TWIN(thread_that_blocks_signals) {
  const Staging staging;
  staging.upload(faulty);
  std::thread([&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    staging.host[123] = 2;
  }).join();
  staging.expect_uploaded();
}

CASE(other_bytes_of_the_page) {
  const Staging staging;
  const Pipe pipe;
  staging.download(true);
  staging.host[kPart] = 3;
  std::memset(staging.host + kPart + 1, 3, 99);
  pipe.fill(staging.host + kPart, 100);
  pipe.drain(staging.host + kPart + 100, 100);
  staging.note_busy();
  finish(staging.stream);
  Bytes wanted(kSize, 1);
  std::memset(wanted.data(), 7, kPart);
  std::memset(&wanted[kPart], 3, 200);
  note("bytes", Bytes(staging.host, staging.host + kSize) == wanted ? "right" : "wrong");
}

// MPI's ranks read each other's memory by the first call. No wrapper of this process comes before either.
CASE(the_kernel_reads_other_bytes_of_the_page) {
  const Staging staging;
  staging.download(true);
  std::array<Bytes, 2> read = {Bytes(100), Bytes(100)};
  const iovec to{read[0].data(), 100};
  const iovec from{staging.host + kPart, 100};
  // A sandbox may forbid either call, but not with EFAULT.
  if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno != EFAULT) read[0] = Bytes(100, 1);

  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  aio_context_t context = 0;
  iocb request{.aio_lio_opcode = IOCB_CMD_PWRITE,
               .aio_fildes = static_cast<unsigned>(fileno(file.get())),
               .aio_buf = reinterpret_cast<Address>(from.iov_base),
               .aio_nbytes = 100};
  iocb* requests = &request;
  io_event done{};
  if (syscall(SYS_io_setup, 1, &context) != 0) {
    read[1] = Bytes(100, 1);
  } else if (syscall(SYS_io_submit, context, 1, &requests) == 1 &&
             syscall(SYS_io_getevents, context, 1, 1, &done, nullptr) == 1) {
    CHECK_EQ(pread(fileno(file.get()), read[1].data(), 100, 0), std::max<long long>(done.res, 0));
  }
  staging.note_busy();
  note("bytes", read[0] == Bytes(100, 1) && read[1] == read[0] ? "right" : "wrong");
}

CASE(load_under_an_upload) {
  const Staging staging;
  staging.upload(true);
  CHECK_EQ(staging.host[5], 1);
  staging.note_busy();
  staging.expect_uploaded();
}

CASE(host_function_fills_the_source) {
  const Staging staging;
  OK(cuLaunchHostFunc(
      staging.stream, [](void* host) { std::memset(host, 4, kPart); }, staging.host));
  staging.upload(true);
  staging.note_busy();
  staging.expect_uploaded(4);
}

CASE(freed_under_a_copy) {
  const Staging staging;
  staging.upload(true);
  staging.note_busy();
  release_holds();
  OK(cuMemFreeHost(staging.host));
  staging.expect_uploaded();
}

// The earlier work is over, but no call that memguard sees says so.
CASE_AND_TWIN(latent_between_streams) {
  const Staging staging;
  CUstream other = nullptr;
  OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  OK(cuMemsetD8Async(staging.device, 3, kPart, staging.stream));
  release_holds();
  OK(unwrapped<decltype(cuStreamSynchronize)>("cuStreamSynchronize")(staging.stream));
  if (!faulty) OK(cuStreamSynchronize(staging.stream));
  OK(cuMemsetD8Async(staging.device, 1, kPart, other));
  staging.expect_uploaded();
}
