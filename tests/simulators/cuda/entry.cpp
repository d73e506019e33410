// The way into the driver: the lock, initialisation, and cuGetProcAddress.
#include "tests/simulators/cuda/entry.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "tests/simulators/cuda/switches.h"

namespace memguard::sim {
namespace {

using Callbacks = std::vector<std::function<void()>>;

const Entry* entries = nullptr;
std::mutex driver_lock;
bool initialised = false;
bool forked = false;
std::atomic<void (*)(const char*)> observer{nullptr};

thread_local const Entry* running = nullptr;
thread_local bool in_callback = false;

void back_off(unsigned attempt) {
  if (attempt < 50) {
    sched_yield();
  } else {
    usleep(100);
  }
}

// Hardware never waits for these. Waiting makes tests repeatable; giving up keeps a callback that needs one
// of the caller's locks from hanging it.
void run_and_wait_briefly(Callbacks callbacks) {
  const auto done = std::make_shared<std::atomic<bool>>(false);
  start_callback([done, list = std::move(callbacks)] {
    for (const auto& callback : list) callback();
    *done = true;
  });
  for (unsigned attempt = 0; attempt < 2000 && !*done; ++attempt) back_off(attempt);
}

CUresult run(const Entry& entry, void (*body)(void*), void* closure) {
  if (!initialised && entry.variant != Variant::kBeforeInit) return CUDA_ERROR_NOT_INITIALIZED;
  if (const CUresult injected = injected_failure(entry)) return injected;
  try {
    body(closure);
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.code;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

void init(unsigned flags) {
  require(flags == 0);
  require(!forked, CUDA_ERROR_NOT_INITIALIZED);
  if (std::exchange(initialised, true)) return;
  pthread_atfork([] { driver_lock.lock(); }, [] { driver_lock.unlock(); },
                 [] {
                   forked = true;
                   initialised = false;
                   driver_lock.unlock();
                 });
}

void driver_version(int* out) { at(out) = switches().driver_version; }

CUdriverProcAddressQueryResult resolve(const char* name, void** out, int version, cuuint64_t flags) {
  require(name != nullptr && version <= switches().driver_version &&
          flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const auto rank = [](const Entry* entry) { return std::pair(entry->version, entry->variant); };
  const Entry* best = nullptr;
  bool known = false;
  for (const Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (std::strcmp(entry->name, name) != 0 || entry->version > switches().driver_version) continue;
    known = true;
    if (entry->version > version || (entry->variant == Variant::kPerThread && !per_thread)) continue;
    if (best == nullptr || rank(entry) > rank(best)) best = entry;
  }
  at(out) = best != nullptr ? best->address : nullptr;
  trace("name=%s version=%d", name, version);
  if (best != nullptr) return CU_GET_PROC_ADDRESS_SUCCESS;
  return known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

void get_proc_address(const char* name, void** out, int version, cuuint64_t flags) {
  require(resolve(name, out, version, flags) == CU_GET_PROC_ADDRESS_SUCCESS, CUDA_ERROR_NOT_FOUND);
}

void get_proc_address_v2(const char* name, void** out, int version, cuuint64_t flags,
                         CUdriverProcAddressQueryResult* status) {
  set_optional(status, resolve(name, out, version, flags));
}

// These tables are private between NVIDIA's driver and runtime.
void get_export_table(const void**, const CUuuid*) { fail(CUDA_ERROR_NOT_SUPPORTED); }

}  // namespace

void fail(CUresult code) { throw Failure{code}; }

Entry::Entry(const char* query, const char* exported, int since, Variant kind, void* function)
    : name(query),
      symbol(exported),
      version(since),
      variant(kind),
      address(function),
      next(std::exchange(entries, this)) {}

CUresult dispatch(const Entry& entry, void (*body)(void*), void* closure) {
  // A call within a call comes from a signal handler, and would wait for its own lock.
  if ((in_callback && entry.variant != Variant::kBeforeInit) || running != nullptr) {
    return CUDA_ERROR_NOT_PERMITTED;
  }
  const int saved_errno = errno;
  if (const auto observe = observer.load()) observe(entry.symbol);
  driver_lock.lock();
  running = &entry;
  const CUresult result = run(entry, body, closure);
  finish_trace(entry, result);
  Callbacks callbacks = std::exchange(global<Callbacks>(), {});
  running = nullptr;
  driver_lock.unlock();
  if (!callbacks.empty()) run_and_wait_briefly(std::move(callbacks));
  errno = saved_errno;
  return result;
}

// For the simulated CUPTI, in place of the private tables through which the real one hears of each call.
extern "C" [[gnu::visibility("default")]] void cudasimObserve(void (*observe)(const char* symbol)) {
  observer = observe;
}

bool is_per_thread_call() { return running->variant == Variant::kPerThread; }

void pause_unlocked(unsigned attempt) {
  driver_lock.unlock();
  back_off(attempt);
  driver_lock.lock();
}

void start_callback(std::function<void()> callback) {
  std::thread([function = std::move(callback)] {
    in_callback = true;
    function();
  }).detach();
}

void start_callback_after_call(std::function<void()> callback) {
  global<Callbacks>().push_back(std::move(callback));
}

EARLY(cuInit, , 2000, init);
EARLY(cuDriverGetVersion, , 2020, driver_version);
EARLY(cuGetProcAddress, , 11030, get_proc_address);
EARLY(cuGetProcAddress, _v2, 12000, get_proc_address_v2);
EARLY(cuGetExportTable, , 3000, get_export_table);

}  // namespace memguard::sim
