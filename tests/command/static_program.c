/* A program without a loader, into which nothing can be preloaded. It is tiny because it has no libc. */
#include <sys/syscall.h>

void _start(void) {
#if defined(__x86_64__)
  __asm__ volatile("syscall" : : "a"(SYS_exit), "D"(0));
#elif defined(__aarch64__)
  __asm__ volatile("mov x8, %0; mov x0, 0; svc 0" : : "i"(SYS_exit));
#endif
  __builtin_trap();
}
