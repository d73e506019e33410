#include "interpose/stacks/python_frames.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "interpose/stacks/python.h"

namespace memguard {
namespace {

// _Py_DebugOffsets, with which _PyRuntime begins. Its layout is fixed within a release.
struct DebugOffsets {
  std::array<char, 8> cookie;
  uint64_t version;
  uint64_t free_threaded;
};

// Which of its words holds each offset.
struct Release {
  uint64_t version;
  size_t current_frame, previous, code, owner, file, function;
};
constexpr std::array<Release, 2> kReleases = {
    {{0x030d, 23, 29, 30, 33, 35, 36}, {0x030e, 26, 32, 33, 36, 40, 41}}};

constexpr char kLastOwnerWithCode = 2;  // later owners are the interpreter's own entry frames
constexpr Address kReferenceTags = 3;
constexpr int kMostFrames = 100;
constexpr ssize_t kMostLetters = 500;

class Reader {
 public:
  Reader(const DebugOffsets& offsets, const Release& release)
      : words_(reinterpret_cast<const uint64_t*>(&offsets)), release_(release) {}

  std::string dump(Address thread) const {
    std::string text;
    if (line_of_ == nullptr || length_of_ == nullptr || letter_of_ == nullptr) return text;
    Address frame = field(thread, release_.current_frame);
    for (int depth = 0; frame != 0 && depth < kMostFrames; frame = field(frame, release_.previous), ++depth) {
      if (field<char>(frame, release_.owner) > kLastOwnerWithCode) continue;
      const Address code = field(frame, release_.code) & ~kReferenceTags;
      text += "  File \"" + escaped(field(code, release_.file)) + "\", line " +
              std::to_string(std::max(line_of_(frame), 0)) + " in " +
              escaped(field(code, release_.function)) + '\n';
    }
    return text;
  }

 private:
  template <class T = Address>
  T field(Address object, size_t word) const {
    return *static_cast<const T*>(pointer_to(object + words_[word]));
  }

  std::string escaped(Address string) const {
    std::string text;
    for (ssize_t i = 0; i < std::min(length_of_(string), kMostLetters); ++i) {
      const uint32_t letter = letter_of_(string, i);
      std::array<char, 12> spelled{};
      std::snprintf(spelled.data(), spelled.size(), letter >= ' ' && letter <= '~' ? "%c" : "\\U%08x",
                    letter);
      text += spelled.data();
    }
    return text;
  }

  const uint64_t* words_;
  Release release_;
  // These only read, and our own frames keep their code alive.
  int (*line_of_)(Address) = python_symbol<int(Address)>("PyUnstable_InterpreterFrame_GetLine");
  ssize_t (*length_of_)(Address) = python_symbol<ssize_t(Address)>("PyUnicode_GetLength");
  uint32_t (*letter_of_)(Address, ssize_t) = python_symbol<uint32_t(Address, ssize_t)>("PyUnicode_ReadChar");
};

}  // namespace

std::string read_python_frames(void* thread) {
  const DebugOffsets* offsets = python_symbol<DebugOffsets>("_PyRuntime");
  if (offsets == nullptr || std::memcmp(offsets->cookie.data(), "xdebugpy", 8) != 0 ||
      offsets->free_threaded != 0)
    return {};
  for (const Release& release : kReleases) {
    if (release.version == offsets->version >> 16) return Reader(*offsets, release).dump(address_of(thread));
  }
  return {};
}

}  // namespace memguard
