// Device variables, by the host symbols that stand for them. The runtime keeps that table to itself.
#pragma once

#include <map>
#include <mutex>

#include "interpose/engine/rejection.h"
#include "interpose/stacks/symbols.h"

namespace memguard::cupti {

class Variables {
 public:
  static Variables& of(Runtime& runtime);
  explicit Variables(Runtime&) {}

  // What the driver told the runtime during a call that named the symbol. The range may be empty.
  void learn(Address symbol, Range on_device);
  // Turns a rejection whose transfer names the symbol into one that names the variable.
  void explain(Address symbol, Backend& backend, Rejection& rejection);

 private:
  // The compiler gives the host symbol the variable's name and size.
  std::optional<Variable> declared(Address symbol);

  std::mutex mutex_;
  std::map<Address, Range> on_device_;
  std::map<Address, std::optional<Variable>> declared_;
  uint64_t unloads_ = 0;
};

}  // namespace memguard::cupti
