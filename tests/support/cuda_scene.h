// The memory and the stream of one CUDA case, and the manners in which it can make its call.
#pragma once

#include <vector>

#include "tests/support/cuda_calls.h"

namespace memguard::test {

// Holds a stream up. It gives way after some seconds, in case the program waits for that stream meanwhile.
class Gate {
 public:
  explicit Gate(CUstream stream);
  // Lets the stream finish, and notes whether anything had `waited` for it.
  void open() const;

 private:
  CUstream stream_;
};

// All memory from a Scene is patterned and watched by its model, and is freed with it.
//
// Each manner notes `result` (the call's code) and `bytes` (the model's word), and the geometry that the log
// should show.
class Scene {
 public:
  Scene();
  ~Scene();
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;

  Address device(std::size_t size);
  Address fresh_device(std::size_t size);  // never written
  Address pitched(std::size_t width, std::size_t height, std::size_t* pitch);
  Address pool(std::size_t size);
  Address managed(std::size_t size);
  Address pinned(std::size_t size);
  Address pageable(std::size_t size);  // whole pages, with an unreadable page after them
  Address zeroed_pageable(std::size_t size);
  // A reservation with one granule for each character: '#' is mapped, '.' is a hole.
  Address blocks(const char* layout, int ordinal = 0);
  void register_host(Address address, std::size_t size);
  // Ends a device() allocation or one block early.
  void free_early(Address address);
  void unmap_early(Address address);

  // The blocking call. Nothing waits between its return and the look at host memory.
  void blocking(const Copy& copy, Send send);
  // The Async call, between two queued writes to its source.
  void ordered(const Copy& copy, Send send);
  // The same behind a Gate.
  void gated(const Copy& copy, Send send);
  // The Async call under capture, and then three launches with a new source each time.
  void captured(const Copy& copy, Send send);
  // For a call that the case made itself, once it has told the model what to expect.
  void conclude(CUresult result);

  ByteModel model;
  CUstream stream = nullptr;  // does not synchronise with the legacy stream

 private:
  enum class Kind { kDevice, kPinned, kPages, kRegistration, kBlock, kReservation };
  struct Owned {
    Kind kind;
    Address address;
    std::size_t size;
  };
  Address own(Kind kind, Address address, std::size_t size);
  Address own_and_watch(Kind kind, Label where, Address address, std::size_t size);
  void disown(Kind kind, Address address);
  Address map_pages(std::size_t size);
  void queue_write(Address address, std::uint8_t value);
  CUresult send_between_writes(const Copy& copy, Send send);

  std::vector<Owned> owned_;
};

}  // namespace memguard::test
