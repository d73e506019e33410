// Redirects one library's calls of one function, and nobody else's.
#pragma once

namespace memguard {

// In the library that holds `inside`. `replacement` is given the function that the name is bound to, or null
// if the library has yet to call it, and says what is to be called in its place. Nothing happens if the
// library has no such import.
void replace_import(const void* inside, const char* symbol, void* (*replacement)(void* bound));

}  // namespace memguard
