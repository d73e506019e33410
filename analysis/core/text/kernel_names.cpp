// Most of PyTorch's kernels are loops, whose template arguments name a functor, or the function that holds a
// lambda.
#include "analysis/core/text/kernel_names.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

using Naming = std::pair<std::string_view, std::string_view>;

// By a part of the name, where its words would mislead. The first that fits counts.
constexpr auto kIrregularKernels = std::to_array<Naming>({
    {"_scatter_gather_internal_kernel<false", "gather"},
    {"_scatter_gather_elementwise_kernel", "scatter"},
    {"indexSelect", "index_select"},
    {"::ReduceMultiply", "index_reduce"},
    {"::ReduceMinimum", "index_reduce"},
    {"::ReduceMaximum", "index_reduce"},
    {"indexFunc", "index_add"},
    {"index_copy_kernel", "index_copy"},
    {"_copy_kernel", "copy"},
    {"CatArrayBatchedCopy", "cat"},
    {"EmbeddingBag", "embedding_bag"},
    {"nll_loss_backward", "nll_loss_backward"},
    {"nll_loss_forward", "nll_loss"},
    {"LogSoftMaxBackward", "log_softmax_backward"},
    {"LogSoftMaxForward", "log_softmax"},
    {"SoftMaxBackward", "softmax_backward"},
    {"SoftMaxForward", "softmax"},
    {"softmax_warp_backward<", "softmax_backward"},
    {"softmax_warp_forward<", "softmax"},
    {"topk::", "topk"},
    {"SortKVInPlace", "sort"},
    {"ArgMaxOps", "argmax"},
    {"ArgMinOps", "argmin"},
    {"WelfordOps", "var"},
    {"NormTwoOps", "norm"},
    {"::or_kernel_cuda", "any"},
    {"::and_kernel_cuda", "all"},
    {"FusedAdam", "fused adam"},
    {"FusedSgd", "fused sgd"},
    {"LpNormFunctor", "foreach norm"},
    {"_amp_foreach_non_finite_check_and_unscale", "foreach unscale"},
});
constexpr auto kForeachOperators = std::to_array<Naming>(
    {{"std::plus<", "add"}, {"std::minus<", "sub"}, {"std::multiplies<", "mul"}, {"std::divides<", "div"}});

// Parts of the identifiers that every operation shares.
constexpr auto kLoops =
    std::to_array<std::string_view>({"elementwise", "reduce_kernel", "multi_tensor_apply"});
constexpr auto kPlumbing =
    std::to_array<std::string_view>({"gpu_kernel", "gpu_index_kernel", "nullary_kernel", "naryFunctor",
                                     "naryOp", "ReduceOp", "Metadata", "Generator", "Philox"});
// Words that show an identifier to be an operation's, and others that say nothing of which.
constexpr auto kTellingWords =
    std::to_array<std::string_view>({"kernel", "functor", "ops", "cuda", "launch"});
constexpr auto kIdleWords =
    std::to_array<std::string_view>({"impl", "out", "vectorized", "tensor", "scalar", "on", "self", "other"});

bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string_view naming_of(std::string_view name, std::span<const Naming> namings) {
  const auto found =
      std::ranges::find_if(namings, [&](const Naming& row) { return has_part(name, row.first); });
  return found != namings.end() ? found->second : "";
}

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_small(char letter) { return letter >= 'a' && letter <= 'z'; }

// The last parts of the qualified names, in order.
std::vector<std::string_view> qualified_identifiers(std::string_view name) {
  const auto is_part = [](char c) {
    return is_capital(c) || is_small(c) || c == '_' || (c >= '0' && c <= '9');
  };
  std::vector<std::string_view> identifiers;
  for (size_t colons = 0; (colons = name.find("::")) != std::string_view::npos;) {
    name.remove_prefix(colons + 2);
    const size_t length = std::ranges::find_if_not(name, is_part) - name.begin();
    if (length != 0 && !name.substr(length).starts_with("::")) identifiers.push_back(name.substr(0, length));
  }
  return identifiers;
}

// "GeluBackwardCUDAKernelImpl" gives "gelu_backward". Empty if it has no telling word, and must have one.
std::string operation_in(std::string_view identifier, bool must_tell) {
  std::string snake;
  for (size_t i = 0; i < identifier.size(); ++i) {
    const bool before_small = i + 1 < identifier.size() && is_small(identifier[i + 1]);
    if (is_capital(identifier[i]) && i > 0 && (before_small || !is_capital(identifier[i - 1]))) snake += '_';
    snake += identifier[i];
  }
  snake = folded(snake);
  std::vector<std::string_view> words = split(snake, '_');
  const auto drop = [&](const auto& list) {
    return std::erase_if(
        words, [&](std::string_view word) { return word.empty() || std::ranges::count(list, word) != 0; });
  };
  drop(kIdleWords);
  return drop(kTellingWords) != 0 || !must_tell ? joined(words, "_") : "";
}

}  // namespace

std::string operation_of(std::string_view demangled_kernel_name) {
  const std::string_view name = demangled_kernel_name;
  // A program's own kernel may take PyTorch's types, so it is the kernel's namespace that counts.
  const std::string_view own = name.substr(0, name.find('<'));
  const bool is_pytorchs = own.starts_with("void at::native::") || own.starts_with("at::native::") ||
                           own.starts_with("void (anonymous namespace)::softmax_warp_") ||
                           own == "void (anonymous namespace)::elementwise_kernel_with_index";
  const std::vector<std::string_view> identifiers = qualified_identifiers(name);
  if (!is_pytorchs || identifiers.empty()) return {};
  if (const std::string_view known = naming_of(name, kIrregularKernels); !known.empty())
    return std::string(known);
  if (!has_any(identifiers[0], kLoops)) return operation_in(identifiers[0], true);

  const bool foreach = has_part(identifiers[0], "multi_tensor_apply");
  if (const std::string_view sign = naming_of(name, kForeachOperators); foreach && !sign.empty())
    return concat("foreach ", has_part(name, "PointwiseOp") ? "addc" : "", sign);
  for (const std::string_view identifier : identifiers) {
    if (has_any(identifier, kLoops) || has_any(identifier, kPlumbing)) continue;
    // The functors of foreach kernels have plain names, such as Sqrt.
    const bool plain = foreach && has_part(name, concat("at::native::", identifier, '<'));
    if (const std::string operation = operation_in(identifier, !plain); !operation.empty())
      return concat(foreach ? "foreach " : "", operation);
  }
  return {};
}

}  // namespace memguard
