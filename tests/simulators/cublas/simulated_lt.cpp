// A stand-in for libcublasLt. It keeps descriptors, whose attributes have the real ones' sizes, and computes
// nothing.
#include <cstdint>
#include <cstring>
#include <map>

namespace {

constexpr int kNotInitialized = 1, kInvalidValue = 7;

struct Attribute {
  size_t size;
  int64_t value;
};
using Descriptor = std::map<int, Attribute>;

Attribute* find(Descriptor* descriptor, int name, size_t size) {
  if (descriptor == nullptr) return nullptr;
  const auto found = descriptor->find(name);
  return found != descriptor->end() && found->second.size == size ? &found->second : nullptr;
}

int set(Descriptor* descriptor, int name, const void* value, size_t size) {
  Attribute* attribute = find(descriptor, name, size);
  if (attribute == nullptr) return kInvalidValue;
  std::memcpy(&attribute->value, value, size);
  return 0;
}

int get(Descriptor* descriptor, int name, void* value, size_t size, size_t* written) {
  const Attribute* attribute = find(descriptor, name, size);
  if (attribute == nullptr) return kInvalidValue;
  std::memcpy(value, &attribute->value, size);
  *written = size;
  return 0;
}

}  // namespace

extern "C" {

int cublasLtCreate(Descriptor** handle) {
  *handle = new Descriptor;
  return 0;
}

int cublasLtMatmulDescCreate(Descriptor** made, int compute, int scale) {
  *made = new Descriptor{{0, {4, compute}}, {1, {4, scale}}, {2, {4, 0}}, {3, {4, 0}},  {4, {4, 0}},
                         {6, {4, 2}},       {7, {4, 1}},     {8, {8, 0}}, {10, {8, 0}}, {26, {4, -1}}};
  return 0;
}

int cublasLtMatrixLayoutCreate(Descriptor** made, int type, int64_t rows, int64_t columns, int64_t ld) {
  *made = new Descriptor{{0, {4, type}}, {1, {4, 0}}, {2, {8, rows}}, {3, {8, columns}}, {4, {8, ld}},
                         {5, {4, 1}},    {6, {8, 0}}, {7, {8, 0}},    {8, {4, 0}}};
  return 0;
}

int cublasLtMatmulDescSetAttribute(Descriptor* of, int name, const void* value, size_t size) {
  return set(of, name, value, size);
}
int cublasLtMatrixLayoutSetAttribute(Descriptor* of, int name, const void* value, size_t size) {
  return set(of, name, value, size);
}
int cublasLtMatmulDescGetAttribute(Descriptor* of, int name, void* value, size_t size, size_t* written) {
  return get(of, name, value, size, written);
}
int cublasLtMatrixLayoutGetAttribute(Descriptor* of, int name, void* value, size_t size, size_t* written) {
  return get(of, name, value, size, written);
}

int cublasLtMatmul(Descriptor* handle, Descriptor* description) {
  return handle == nullptr ? kNotInitialized : description == nullptr ? kInvalidValue : 0;
}
}
