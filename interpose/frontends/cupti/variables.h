// Device variables, by the host symbols that stand for them. The runtime keeps that table to itself.
#pragma once

#include <map>
#include <mutex>

#include "analysis/core/operation.h"
#include "interpose/frontends/cupti/abi.h"
#include "interpose/process/runtime.h"
#include "interpose/stacks/symbols.h"

namespace memguard::cupti {

// What the runtime asked the driver about during one call. It holds only until that call returns.
struct Lookup {
  const char* function = nullptr;
  void* owner = nullptr;  // the library or module
  const char* name = nullptr;
  bool several = false;  // the runtime was loading a whole module, and nothing tells which variable was meant

  void note(const char* driver_function, const GetGlobal& asked);
  // Asks again, since the runtime does not want the size. Empty if the variable is not known.
  Range on_device() const;
};

class Variables : public OnePerProcess<Variables> {
 public:
  explicit Variables(Runtime&) {}

  // Turns a rejected use that names the symbol into one that names the variable.
  LibraryCopy translate(Address symbol, Lookup lookup, Status status, Use& use);

 private:
  // The compiler gives the host symbol the variable's name and size.
  std::optional<Variable> declared(Address symbol);

  std::mutex mutex_;
  std::map<Address, std::optional<Variable>> declared_;
  uint64_t unloads_ = 0;
};

}  // namespace memguard::cupti
