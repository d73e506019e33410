// Copies to and from a device variable, and then past its end by way of its address.
#include <cstdio>

__device__ char table[256];

int main() {
  const char sent[] = "there and back";
  char received[sizeof sent] = "";
  std::printf("to=%d\n", cudaMemcpyToSymbol(table, sent, sizeof sent, 16));
  std::printf("from=%d\n", cudaMemcpyFromSymbol(received, table, sizeof sent, 16));
  std::printf("text=%s\n", received);

  static char zeros[8 << 20];
  void* address = nullptr;
  cudaGetSymbolAddress(&address, table);
  std::printf("overrun=%d\n", cudaMemcpy(address, zeros, sizeof zeros, cudaMemcpyHostToDevice));
  cudaMemcpyFromSymbol(received, table, sizeof sent, 16);
  std::printf("kept=%s\n", received);
}
