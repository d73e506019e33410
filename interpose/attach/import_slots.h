// Redirects one library's calls of one function, and nobody else's.
#pragma once

namespace memguard {

// In the library that holds `inside`. `replacement` is given the function that the name is bound to, and says
// what is to be called in its place. Nothing happens if the library has no such import, or has not bound it
// yet.
void replace_import(const void* inside, const char* symbol, void* (*replacement)(void* bound));

}  // namespace memguard
