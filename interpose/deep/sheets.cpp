#include "interpose/deep/sheets.h"

#include <sys/mman.h>

#include <cstring>

namespace memguard {

Sheets::~Sheets() {
  for (void* chunk : chunks_) munmap(chunk, kChunk);
}

// The host's pages are memguard's own, and only registered, so that they can be read when the context is
// lost.
bool Sheets::grow(const Stream& stream) {
  constexpr unsigned kPause = 1024;
  if (chunks_.size() == kMostChunks || (pause_ != 0 && --pause_ != 0)) return false;
  pause_ = kPause;
  const Visiting visiting(actions_, stream);
  if (!visiting) return false;
  if (waiting_ == 0) waiting_ = actions_.allocate_scratch(Staging::through_device, kChunk);
  void* pages = mmap(nullptr, kChunk, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return false;
  madvise(pages, kChunk, MADV_DONTFORK);
  const Address shared = waiting_ != 0 ? actions_.share_pages(pages, kChunk) : 0;
  if (shared == 0) {
    munmap(pages, kChunk);
    return false;
  }
  chunks_.push_back(pages);
  unused_ = {waiting_, static_cast<inside::Sheet*>(pages), shared, kChunk};
  waiting_ = 0;
  pause_ = 0;
  return true;
}

std::optional<Sheets::Piece> Sheets::take(Size bytes, const Stream& stream) {
  const Size size = (bytes + inside::kSheetAlignment - 1) & -inside::kSheetAlignment;
  const std::lock_guard lock(mutex_);
  if (std::vector<Piece>& spare = spare_[size]; !spare.empty()) {
    const Piece piece = spare.back();
    spare.pop_back();
    return piece;
  }
  if (unused_.size < size && !grow(stream)) return std::nullopt;
  const Piece piece{unused_.on_device, unused_.answer, unused_.answer_on_device, size};
  unused_ = {piece.on_device + size, static_cast<inside::Sheet*>(pointer_to(address_of(piece.answer) + size)),
             piece.answer_on_device + size, unused_.size - size};
  return piece;
}

void Sheets::clear_answer(const Piece& piece) {
  if (piece.answer->events != 0) std::memset(static_cast<void*>(piece.answer), 0, piece.size);
}

void Sheets::give_back(const Piece& piece) {
  clear_answer(piece);
  const std::lock_guard lock(mutex_);
  spare_[piece.size].push_back(piece);
}

}  // namespace memguard
