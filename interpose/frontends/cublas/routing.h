// Leads each caller to its own cuBLAS. A process may hold several, and a handle works only in the one that
// made it.
#pragma once

#include "analysis/address.h"
#include "interpose/attach/entry_point.h"

namespace memguard::cublas {

// How a call came in.
struct Arrival {
  const Route* route;
  const char* version = nullptr;  // of the symbol that a linked caller asked for; null if it named none
  Address caller = 0;             // a linked caller's return address
  void* function = nullptr;       // what a caller who used dlsym found
};

// What the call would have reached without memguard; null if nothing.
void* function_for(const Arrival& arrival);
// Another function of the same cuBLAS; null if there is none.
void* companion(const Arrival& arrival, const char* symbol);
// Whether the function lies in a library that is named as cuBLAS is.
bool is_vendors(void* function);

}  // namespace memguard::cublas
