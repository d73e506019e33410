// What the BLAS routines touch: a table of their operands' shapes, and of the parameters that give them.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "interpose/frontends/cublas/abi.h"
#include "interpose/frontends/libraries/gate.h"

namespace memguard::cublas {

inline Size times(Size a, Size b) { return (Checked(a) * b).saturated(); }

// The integer parameters. Sizes that a routine lacks are 1, and the others 0.
enum class Field : uint8_t {
  none,
  one,
  five,
  m,
  n,
  k,
  batch,
  kl,
  ku,
  transa,
  transb,
  side,
  uplo,
  diag,
  compute
};
inline constexpr std::array<std::string_view, 15> kFieldNames = {
    "", "", "", "m", "n", "k", "batch", "kl", "ku", "transa", "transb", "side", "uplo", "diag", "compute"};
// The `k` of a symmetric or triangular band is written `kd`, and lands here.
inline constexpr Field kBandWidth = Field::kl;

enum class Form : uint8_t {
  scalar,  // on the host or on the device, as the pointer mode says
  vector,
  forward_vector,  // untouched if its increment is below 1
  general,
  triangle,  // one half of a square matrix
  packed,    // the same, with no gaps
  band,
  half_band,
};

enum class Role : uint8_t {
  input,          // unused if alpha is 0
  input_of_beta,  // unused if beta is 0
  output,
  sum,  // an output that stays as it is if nothing is added and beta is 1
};

struct Shape {
  std::string_view name;
  Role role = Role::input;
  Form form = Form::scalar;
  Field rows = Field::one;  // or the length
  Field columns = Field::one;
  Field swapped_by = Field::none;  // rows and columns change places if this one is not 0
};

struct Shapes {
  std::array<Shape, 5> list{};
  size_t count = 0;

  constexpr Shapes(std::initializer_list<Shape> given) {
    for (const Shape& shape : given) list.at(count++) = shape;
  }
};

struct Parameter {
  enum class Kind : uint8_t { handle, field, pointer, step, stride, type, shared_type, unread };
  Kind kind = Kind::unread;
  uint8_t which = 0;  // the field, or the operand
};

// The type of an operand, where no parameter gives it.
enum class Element : uint8_t { routines, real_part, index, float32, pointer };

Status guard_routine(const libraries::Invocation& invocation);

// The parameters follow the handle, and are named as in cuBLAS's header. `ld`, `inc`, `stride` and `type` are
// of the operand before them, and `types` of the two. After an operand's name, `:r` makes it real, `:i` an
// index,
// `:f` a float, and `:p` an array of pointers. `-` is a parameter that memguard does not read.
struct Routine : libraries::Signature {
  static constexpr size_t kMostOperands = 5;
  static constexpr uint8_t kNone = kMostOperands;

  uint32_t size_words = 0;  // a bit for each parameter that is read, and is no pointer
  uint32_t stride_words = 0;
  std::array<uint8_t, kMostOperands> pointer_words{};
  std::array<Shape, kMostOperands> shapes{};
  std::array<Element, kMostOperands> elements{};
  std::array<Parameter, libraries::kMostWords> parameters{};
  uint8_t operands = 0;
  uint8_t alpha = kNone;
  uint8_t beta = kNone;
  bool at_every_level = false;

  consteval Routine(std::string_view text, const Shapes& listed, bool always = false)
      : Signature{guard_routine, 1}, at_every_level(always) {
    shapes = listed.list;
    operands = static_cast<uint8_t>(listed.count);
    parameters[0].kind = Parameter::Kind::handle;
    for (uint8_t last = 0; !text.empty();) {
      const std::string_view word = text.substr(0, text.find(' '));
      const auto [kind, which] = parameters.at(words) = parameter_named(word, last);
      if (kind == Parameter::Kind::pointer) {
        pointer_words.at(which) = static_cast<uint8_t>(words);
      } else if (kind != Parameter::Kind::unread) {
        size_words |= 1U << words;
      }
      if (kind == Parameter::Kind::stride) stride_words |= 1U << words;
      ++words;
      text.remove_prefix(std::min(text.size(), word.size() + 1));
    }
  }

 private:
  consteval Parameter parameter_named(std::string_view word, uint8_t& last) {
    using Kind = Parameter::Kind;
    if (word == "-") return {};
    if (word == "kd") return {Kind::field, static_cast<uint8_t>(kBandWidth)};
    if (word == "ld" || word == "inc") return {Kind::step, last};
    if (word == "stride") return {Kind::stride, last};
    if (word == "type" || word == "types") return {word == "type" ? Kind::type : Kind::shared_type, last};
    for (size_t field = 0; field < kFieldNames.size(); ++field) {
      if (kFieldNames[field] == word) return {Kind::field, static_cast<uint8_t>(field)};
    }
    const std::string_view name = word.substr(0, word.find(':'));
    if (name == "alpha" || name == "beta") {
      (name == "alpha" ? alpha : beta) = operands;
      shapes.at(operands++) = {name};
    }
    for (last = 0; shapes.at(last).name != name;) ++last;
    if (name != word) elements[last] = static_cast<Element>(std::string_view(" rifp").find(word.back()));
    return {Kind::pointer, last};
  }
};

// An entry point's own type and index width, as a Gate's variant.
constexpr int variant_of(DataType type, bool wide) { return static_cast<int>(type) * 2 + (wide ? 1 : 0); }
constexpr DataType type_of(int variant) { return DataType{variant >> 1}; }
constexpr bool is_wide(int variant) { return (variant & 1) != 0; }

// Outputs come first, so that a finding is about them if several operands are at fault.
namespace routine {

using enum Field;
using enum Form;
using enum Role;
inline constexpr bool kAlways = true;

// clang-format off
inline constexpr Shapes kCopy  = {{"y", output, vector, n}, {"x", input, vector, n}};
inline constexpr Shapes kSwap  = {{"y", output, vector, n}, {"x", output, vector, n}};
inline constexpr Shapes kAxpy  = {{"y", sum, vector, n}, {"x", input, vector, n}};
inline constexpr Shapes kScal  = {{"x", output, forward_vector, n}};
inline constexpr Shapes kDot   = {{"result", output}, {"x", input, vector, n}, {"y", input, vector, n}};
inline constexpr Shapes kNorm  = {{"result", output}, {"x", input, forward_vector, n}};
inline constexpr Shapes kRot   = {{"x", output, vector, n}, {"y", output, vector, n}, {"c"}, {"s"}};
inline constexpr Shapes kRotm  = {{"x", output, vector, n}, {"y", output, vector, n}, {"param", input, scalar, five}};
inline constexpr Shapes kRotg  = {{"a", output}, {"b", output}, {"c", output}, {"s", output}};
inline constexpr Shapes kRotmg = {{"d1", output}, {"d2", output}, {"x1", output}, {"param", output, scalar, five}, {"y1"}};

inline constexpr Routine copy    {"n x inc y inc", kCopy, kAlways};
inline constexpr Routine copyEx  {"n x type inc y type inc", kCopy, kAlways};
inline constexpr Routine swap    {"n x inc y inc", kSwap, kAlways};
inline constexpr Routine swapEx  {"n x type inc y type inc", kSwap, kAlways};
inline constexpr Routine axpy    {"n alpha x inc y inc", kAxpy, kAlways};
inline constexpr Routine axpyEx  {"n alpha type x type inc y type inc -", kAxpy, kAlways};
inline constexpr Routine scal    {"n alpha x inc", kScal, kAlways};
inline constexpr Routine rscal   {"n alpha:r x inc", kScal, kAlways};
inline constexpr Routine scalEx  {"n alpha type x type inc -", kScal, kAlways};
inline constexpr Routine dot     {"n x inc y inc result", kDot};
inline constexpr Routine dotEx   {"n x type inc y type inc result type -", kDot};
inline constexpr Routine norm    {"n x inc result:r", kNorm};
inline constexpr Routine normEx  {"n x type inc result:r type -", kNorm};
inline constexpr Routine find    {"n x inc result:i", kNorm};
inline constexpr Routine findEx  {"n x type inc result:i", kNorm};
inline constexpr Routine rot     {"n x inc y inc c:r s", kRot};
inline constexpr Routine rrot    {"n x inc y inc c:r s:r", kRot};
inline constexpr Routine rotEx   {"n x type inc y type inc c:r s types -", kRot};
inline constexpr Routine rotm    {"n x inc y inc param", kRotm};
inline constexpr Routine rotmEx  {"n x type inc y type inc param type -", kRotm};
inline constexpr Routine rotg    {"a b c:r s", kRotg};
inline constexpr Routine rotgEx  {"a b types c:r s types -", kRotg};
inline constexpr Routine rotmg   {"d1 d2 x1 y1 param", kRotmg};
inline constexpr Routine rotmgEx {"d1 type d2 type x1 type y1 type param type -", kRotmg};

inline constexpr Shape kX = {"x", input, vector, n};
inline constexpr Shape kY = {"y", input, vector, n};
inline constexpr Shape kSumInY = {"y", sum, vector, n};
inline constexpr Shape kXInPlace = {"x", output, vector, n};
inline constexpr Shapes kGemv = {{"y", sum, vector, m, n, transa}, {"A", input, general, m, n}, {"x", input, vector, n, m, transa}};
inline constexpr Shapes kGbmv = {{"y", sum, vector, m, n, transa}, {"A", input, band, m, n}, {"x", input, vector, n, m, transa}};

inline constexpr Routine gemv         {"transa m n alpha A ld x inc beta y inc", kGemv};
inline constexpr Routine gemvStrided  {"transa m n alpha A ld stride x inc stride beta y inc stride batch", kGemv};
inline constexpr Routine gemvStridedH {"transa m n alpha:f A ld stride x inc stride beta:f y inc stride batch", kGemv};
inline constexpr Routine gemvStridedS {"transa m n alpha:f A ld stride x inc stride beta:f y:f inc stride batch", kGemv};
inline constexpr Routine gemvBatched  {"transa m n alpha A:p ld x:p inc beta y:p inc batch", kGemv};
inline constexpr Routine gbmv {"transa m n kl ku alpha A ld x inc beta y inc", kGbmv};
inline constexpr Routine symv {"uplo n alpha A ld x inc beta y inc", {kSumInY, {"A", input, triangle, n}, kX}};
inline constexpr Routine sbmv {"uplo n kd alpha A ld x inc beta y inc", {kSumInY, {"A", input, half_band, n}, kX}};
inline constexpr Routine spmv {"uplo n alpha AP x inc beta y inc", {kSumInY, {"AP", input, packed, n}, kX}};
inline constexpr Routine trmv {"uplo transa diag n A ld x inc", {kXInPlace, {"A", input, triangle, n}}};
inline constexpr Routine tbmv {"uplo transa diag n kd A ld x inc", {kXInPlace, {"A", input, half_band, n}}};
inline constexpr Routine tpmv {"uplo transa diag n AP x inc", {kXInPlace, {"AP", input, packed, n}}};
inline constexpr Routine ger  {"m n alpha x inc y inc A ld", {{"A", sum, general, m, n}, {"x", input, vector, m}, kY}};
inline constexpr Routine syr  {"uplo n alpha x inc A ld", {{"A", sum, triangle, n}, kX}};
inline constexpr Routine her  {"uplo n alpha:r x inc A ld", {{"A", sum, triangle, n}, kX}};
inline constexpr Routine syr2 {"uplo n alpha x inc y inc A ld", {{"A", sum, triangle, n}, kX, kY}};
inline constexpr Routine spr  {"uplo n alpha:r x inc AP", {{"AP", sum, packed, n}, kX}};
inline constexpr Routine spr2 {"uplo n alpha x inc y inc AP", {{"AP", sum, packed, n}, kX, kY}};

inline constexpr Shape kSquareBySide = {"A", input, triangle, m, n, side};
inline constexpr Shape kB = {"B", input, general, m, n};
inline constexpr Shape kC = {"C", output, general, m, n};
inline constexpr Shapes kGemm  = {{"C", sum, general, m, n}, {"A", input, general, m, k, transa}, {"B", input, general, k, n, transb}};
inline constexpr Shapes kSyrk  = {{"C", sum, triangle, n}, {"A", input, general, n, k, transa}};
inline constexpr Shapes kSyr2k = {{"C", sum, triangle, n}, {"A", input, general, n, k, transa}, {"B", input, general, n, k, transa}};
inline constexpr Shapes kTrsm  = {{"B", output, general, m, n}, kSquareBySide};

inline constexpr Routine gemm          {"transa transb m n k alpha A ld B ld beta C ld", kGemm};
inline constexpr Routine gemmTyped     {"transa transb m n k alpha A type ld B type ld beta C type ld", kGemm};
inline constexpr Routine gemmEx        {"transa transb m n k alpha A type ld B type ld beta C type ld compute -", kGemm};
inline constexpr Routine gemmStrided   {"transa transb m n k alpha A ld stride B ld stride beta C ld stride batch", kGemm};
inline constexpr Routine gemmStridedEx {"transa transb m n k alpha A type ld stride B type ld stride beta C type ld stride batch compute -", kGemm};
inline constexpr Routine gemmBatched   {"transa transb m n k alpha A:p ld B:p ld beta C:p ld batch", kGemm};
inline constexpr Routine gemmBatchedEx {"transa transb m n k alpha A:p type ld B:p type ld beta C:p type ld batch compute -", kGemm};
inline constexpr Routine syrk   {"uplo transa n k alpha A ld beta C ld", kSyrk};
inline constexpr Routine syrkEx {"uplo transa n k alpha A type ld beta C type ld", kSyrk};
inline constexpr Routine herk   {"uplo transa n k alpha:r A ld beta:r C ld", kSyrk};
inline constexpr Routine herkEx {"uplo transa n k alpha:r A type ld beta:r C type ld", kSyrk};
inline constexpr Routine syr2k  {"uplo transa n k alpha A ld B ld beta C ld", kSyr2k};
inline constexpr Routine her2k  {"uplo transa n k alpha A ld B ld beta:r C ld", kSyr2k};
inline constexpr Routine symm   {"side uplo m n alpha A ld B ld beta C ld", {{"C", sum, general, m, n}, kSquareBySide, kB}};
inline constexpr Routine trmm   {"side uplo transa diag m n alpha A ld B ld C ld", {kC, kSquareBySide, kB}};
inline constexpr Routine trsm   {"side uplo transa diag m n alpha A ld B ld", kTrsm};
inline constexpr Routine trsmBatched {"side uplo transa diag m n alpha A:p ld B:p ld batch", kTrsm};
inline constexpr Routine geam   {"transa transb m n alpha A ld beta B ld C ld",
                                 {kC, {"A", input, general, m, n, transa}, {"B", input_of_beta, general, m, n, transb}}};
inline constexpr Routine dgmm   {"side m n A ld x inc C ld", {kC, {"A", input, general, m, n}, {"x", input, vector, m, n, side}}};
inline constexpr Routine tpttr  {"uplo n AP A ld", {{"A", output, triangle, n}, {"AP", input, packed, n}}};
inline constexpr Routine trttp  {"uplo n A ld AP", {{"AP", output, packed, n}, {"A", input, triangle, n}}};
// clang-format on

}  // namespace routine

// The type of an operand whose routine, or whose own parameter, names `type`.
constexpr Number element_of(Element element, DataType type, bool wide) {
  const Number number = number_of(type);
  switch (element) {
    case Element::routines:
      return number;
    case Element::real_part:
      return {number.part, 1, number.one};
    case Element::index:
      return number_of(wide ? DataType::r64i : DataType::r32i);
    case Element::float32:
      return number_of(DataType::r32);
    case Element::pointer:
      return {sizeof(void*)};
  }
  return {};
}

// The Set and Get calls, which run as copies. A vector is a matrix with one row.
Status guard_move(const libraries::Invocation& invocation);
struct Move : libraries::Signature {
  consteval Move(bool to_device, bool is_vector, bool with_stream)
      : Signature{guard_move, (is_vector ? 6U : 7U) + (with_stream ? 1 : 0)},
        upload(to_device),
        vector(is_vector),
        queued(with_stream) {}
  bool upload;
  bool vector;
  bool queued;
};
template <bool kUpload, bool kVector, bool kQueued>
inline constexpr Move kMove{kUpload, kVector, kQueued};

Status guard_matmul(const libraries::Invocation& invocation);
inline constexpr libraries::Signature kMatmul{guard_matmul, 16};

}  // namespace memguard::cublas
