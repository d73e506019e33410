// The layouts are those of ctrl83dedebug.h in NVIDIA's open kernel modules. They are no stable interface, so
// a reply of any other size is ignored, and the one question that memguard adds only reads.
#include "interpose/frontends/cuda/fault_place.h"

#include <sys/ioctl.h>

#include <mutex>
#include <utility>

#include "interpose/attach/import_slots.h"
#include "interpose/frontends/cuda/assert_text.h"
#include "interpose/frontends/cuda/driver.h"
#include "interpose/util/errno_keeper.h"

namespace memguard::cuda {
namespace {

struct Control {
  uint32_t client;
  uint32_t object;
  uint32_t command;
  uint32_t flags;
  void* parameters;
  uint32_t size;
  uint32_t status;
};
constexpr uint32_t kControlRequest = _IOWR('F', 0x2a, Control);

struct ProcessorErrors {
  static constexpr uint32_t kCommand = 0x83de030c;
  struct Processor {
    uint32_t global_error;
    uint32_t warp_error;
    std::array<uint32_t, 3> unread;
    uint64_t address;
    uint64_t instruction;
    std::array<uint32_t, 2> cluster;
  };
  uint32_t channel;
  uint32_t count;
  std::array<Processor, 100> processors;
  std::array<uint32_t, 4> unread;
};
static_assert(sizeof(ProcessorErrors) == 4824);

struct PageFaults {
  static constexpr uint32_t kCommand = 0x83de0328;
  struct Fault {
    uint64_t address;
    uint32_t type;
    uint32_t access;
  };
  std::array<Fault, 4> faults;
  uint32_t count;
};

using Ioctl = int (*)(int, unsigned long, void*);
constinit std::atomic<Ioctl> g_next{nullptr};
constinit std::mutex g_mutex;
constinit std::optional<FaultPlace> g_place;

std::optional<FaultPlace> ask_for_page(int file, const Control& overheard) {
  constexpr Size kPage = 4096;
  constexpr uint32_t kRead = 0;
  constexpr uint32_t kPrefetch = 3;
  PageFaults reply{};
  Control question{overheard.client, overheard.object, PageFaults::kCommand, 0, &reply, sizeof reply, 0};
  if (g_next.load()(file, kControlRequest, &question) != 0 || question.status != 0 || reply.count == 0)
    return std::nullopt;
  const PageFaults::Fault& fault = reply.faults[0];
  return FaultPlace{Range::of(fault.address - fault.address % kPage, kPage),
                    fault.access == kRead || fault.access == kPrefetch ? Access::read : Access::write};
}

// A processor that stops an access by itself knows its address. Such an address has at most 32 bits on the
// chip.
std::optional<FaultPlace> place_in(const ProcessorErrors& errors) {
  for (const auto& processor :
       std::span(errors.processors).first(std::min<size_t>(errors.count, errors.processors.size()))) {
    if (processor.warp_error != 0 && processor.address != 0)
      return FaultPlace{Range::of(processor.address, 1), std::nullopt, processor.address <= UINT32_MAX};
  }
  return std::nullopt;
}

int listen(int file, unsigned long request, void* argument) {
  const int result = g_next.load(std::memory_order_acquire)(file, request, argument);
  const auto* control = static_cast<const Control*>(argument);
  if (result != 0 || static_cast<uint32_t>(request) != kControlRequest ||
      control->command != ProcessorErrors::kCommand || control->size != sizeof(ProcessorErrors) ||
      control->status != 0)
    return result;
  const ErrnoKeeper errno_keeper;
  std::optional<FaultPlace> place = ask_for_page(file, *control);
  if (!place) place = place_in(*static_cast<const ProcessorErrors*>(control->parameters));
  // The driver asks for a hundred processors at a time.
  const std::lock_guard lock(g_mutex);
  if (place) g_place = place;
  return result;
}

}  // namespace

void listen_for_faults() {
  static constinit std::atomic<bool> tried{false};
  void* in_driver = g_library.find("cuInit");
  if (in_driver == nullptr || tried.exchange(true)) return;
  replace_import(in_driver, "ioctl", [](void* bound) {
    g_next = reinterpret_cast<Ioctl>(bound != nullptr ? bound : reinterpret_cast<void*>(::ioctl));
    return reinterpret_cast<void*>(listen);
  });
  listen_for_asserts(in_driver);
}

std::optional<FaultPlace> take_fault_place() {
  const std::lock_guard lock(g_mutex);
  return std::exchange(g_place, std::nullopt);
}

}  // namespace memguard::cuda
