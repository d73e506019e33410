// A stand-in for libcublasLt. Its descriptors are plain bytes, and they and their attributes have the real
// ones' sizes. It computes nothing.
#include <cstdint>
#include <cstring>
#include <map>

namespace {

constexpr int kNotInitialized = 1, kInvalidValue = 7;

struct Attribute {
  size_t offset;
  size_t size;
};
using Attributes = std::map<int, Attribute>;
const Attributes kOfMatmul = {{0, {0, 4}},  {1, {4, 4}},  {2, {8, 4}},  {3, {12, 4}},  {4, {16, 4}},
                              {6, {20, 4}}, {7, {24, 4}}, {8, {32, 8}}, {10, {40, 8}}, {26, {248, 4}}};
const Attributes kOfLayout = {{0, {0, 4}},  {1, {4, 4}},  {2, {8, 8}},  {3, {16, 8}}, {4, {24, 8}},
                              {5, {32, 4}}, {6, {40, 8}}, {7, {48, 8}}, {8, {56, 4}}};

const Attribute* find(const Attributes& all, const char* descriptor, int name, size_t size) {
  const auto found = all.find(name);
  return descriptor != nullptr && found != all.end() && found->second.size == size ? &found->second : nullptr;
}

int set(const Attributes& all, char* descriptor, int name, const void* value, size_t size) {
  const Attribute* attribute = find(all, descriptor, name, size);
  if (attribute == nullptr) return kInvalidValue;
  std::memcpy(descriptor + attribute->offset, value, size);
  return 0;
}

int get(const Attributes& all, const char* descriptor, int name, void* value, size_t size, size_t* written) {
  const Attribute* attribute = find(all, descriptor, name, size);
  if (attribute == nullptr) return kInvalidValue;
  std::memcpy(value, descriptor + attribute->offset, size);
  *written = size;
  return 0;
}

char* make(const Attributes& all, size_t bytes, const std::map<int, int64_t>& values) {
  char* made = new char[bytes]{};
  for (const auto& [name, value] : values) set(all, made, name, &value, all.at(name).size);
  return made;
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return 130000; }

int cublasLtCreate(char** handle) {
  *handle = new char;
  return 0;
}

int cublasLtMatmulDescCreate(char** made, int compute, int scale) {
  *made = make(kOfMatmul, 256, {{0, compute}, {1, scale}, {6, 2}, {7, 1}, {26, -1}});
  return 0;
}

int cublasLtMatrixLayoutCreate(char** made, int type, int64_t rows, int64_t columns, int64_t ld) {
  *made = make(kOfLayout, 64, {{0, type}, {2, rows}, {3, columns}, {4, ld}, {5, 1}});
  return 0;
}

int cublasLtMatmulDescSetAttribute(char* of, int name, const void* value, size_t size) {
  return set(kOfMatmul, of, name, value, size);
}
int cublasLtMatrixLayoutSetAttribute(char* of, int name, const void* value, size_t size) {
  return set(kOfLayout, of, name, value, size);
}
int cublasLtMatmulDescGetAttribute(const char* of, int name, void* value, size_t size, size_t* written) {
  return get(kOfMatmul, of, name, value, size, written);
}
int cublasLtMatrixLayoutGetAttribute(const char* of, int name, void* value, size_t size, size_t* written) {
  return get(kOfLayout, of, name, value, size, written);
}

int cublasLtMatmul(const char* handle, const char* description) {
  return handle == nullptr ? kNotInitialized : description == nullptr ? kInvalidValue : 0;
}
}
