// PyTorch's cudaMallocAsync backend tells nobody when it meets its own limit, but for the error that it
// throws. That is made in another library, so a preload sees it.
#include <charconv>

#include "interpose/attach/loader.h"
#include "interpose/frontends/pools/allocator_hooks.h"

// c10::Error::Error(c10::SourceLocation, std::string)
#define MEMGUARD_TORCH_ERROR \
  "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

namespace memguard::pools {

struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};
// The head of a std::string.
struct Text {
  const char* letters;
  size_t size;
};

namespace {

// "Allocation on device 0 would exceed ...\nRequested   : 2.00 GiB\n..."
void note_if_refusal(std::string_view message) {
  constexpr std::string_view kStart = "Allocation on device ";
  const size_t colon = message.find(": ", message.find("\nRequested"));
  if (!message.starts_with(kStart) || colon == std::string_view::npos) return;
  int device = 0;
  double amount = 0;
  std::from_chars(&message[kStart.size()], message.end(), device);
  const std::string_view unit(std::from_chars(message.begin() + colon + 2, message.end(), amount).ptr,
                              message.end());
  const Size scale = unit.starts_with(" GiB")   ? kGiB
                     : unit.starts_with(" MiB") ? kMiB
                     : unit.starts_with(" KiB") ? kKiB
                                                : 1;
  block_refused("PyTorch's allocation", device, static_cast<Size>(amount * static_cast<double>(scale)));
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void make_error(void* error, SourceLocation place,
                                                          const Text* message) asm(MEMGUARD_TORCH_ERROR);

void make_error(void* error, SourceLocation place, const Text* message) {
  static constinit NextExport<decltype(make_error)> next(MEMGUARD_TORCH_ERROR);
  if (place.file != nullptr && std::string_view(place.file).ends_with("MallocAsyncAllocator.cpp"))
    note_if_refusal({message->letters, message->size});
  next.anywhere()(error, place, message);
}

}  // namespace memguard::pools
