// The memory of one context's sheets: a piece of the device's, and its twin on the host for the answer.
#pragma once

#include <map>
#include <mutex>

#include "analysis/inside/pass.h"
#include "interpose/vendor/actions.h"

namespace memguard {

class Sheets {
 public:
  struct Piece {
    Address on_device = 0;
    inside::Sheet* answer = nullptr;  // all zeros, until a launch writes there
    Address answer_on_device = 0;
    Size size = 0;
  };

  explicit Sheets(Actions& actions) : actions_(actions) {}
  Sheets(const Sheets&) = delete;
  Sheets& operator=(const Sheets&) = delete;
  // Only once its context has ended.
  ~Sheets();

  // `stream` is any of the context's. Nothing if there is no room.
  std::optional<Piece> take(Size bytes, const Stream& stream);
  // No queued work may use it any more.
  void give_back(const Piece& piece);
  static void clear_answer(const Piece& piece);

 private:
  static constexpr Size kChunk = 2 * kMiB;
  static constexpr size_t kMostChunks = 128;

  bool grow(const Stream& stream);

  Actions& actions_;
  std::mutex mutex_;
  std::vector<void*> chunks_;  // on the host
  Piece unused_;               // the rest of the newest
  std::map<Size, std::vector<Piece>> spare_;
  Address waiting_ = 0;  // a chunk of the device's that has no twin yet: to free it would wait
  unsigned pause_ = 0;   // before the driver is asked again
};

}  // namespace memguard
