#include <gtest/gtest.h>

#include "analysis/core/text/text.h"
#include "analysis/explain/message.h"
#include "analysis/explain/words/parts.h"
#include "tests/analysis/unit/scenes.h"

namespace memguard::test {
namespace {

TEST(Text, SizesAreExact) {
  EXPECT_EQ(size_text(0), "0 B");
  EXPECT_EQ(size_text(1025), "1025 B");
  EXPECT_EQ(size_text(1536 * kKiB), "1536 KiB");
  EXPECT_EQ(size_text(4 * kMiB), "4 MiB");
}

TEST(Text, NothingInAProgramsTextSteersATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\xc2\x9b\xff\xc3\xa9"), "a\\x1b[2J\\x0a\\u009b\\xff\xc3\xa9");
}

TEST(Text, JsonStringsAreValidWhateverTheBytes) {
  std::string json;
  append_json_string(json, "\"\\\n\xed\xa0\x80\xc3");
  EXPECT_EQ(json, R"("\"\\\u000a\ufffd\ufffd\ufffd\ufffd")");
}

TEST(Names, AreShortAndRightOrAbsent) {
  const std::vector<std::pair<std::string, std::string>> names = {
      {"main", "main"},
      {"solve(int) [clone .cold]", "solve"},
      {"Grid::~Grid()", "Grid::~Grid"},
      {"Grid::name[abi:cxx11]() const &", "Grid::name"},
      {"at::native::(anonymous namespace)::copy_kernel(at::TensorIterator&, bool)",
       "at::native::copy_kernel"},
      {"std::vector<int, std::allocator<int> > const& ns::pick<std::function<void (int)> >(int)", "ns::pick"},
      {"std::enable_if<((3)>(2)), void>::type ns::big<3>()", "ns::big"},
      {"decltype (({parm#1}->size)()) ns::size_of<A>(A*)", "ns::size_of"},
      {"main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}"},
      {"auto f(int)::{lambda()#1}::operator()() const::{lambda(auto:1)#2}::operator()<int>(int) const",
       "f::{lambda#1}::{lambda#2}"},
      {"c10::impl::wrap<c10::Fn<&at::add>, at::Tensor (at::Tensor const&)>::operator()(at::Tensor const&)",
       "c10::impl::wrap::operator()"},
      {"std::ostream& ns::operator<< <int>(std::ostream&, A<int> const&)", "ns::operator<<"},
      {"bool operator><int>(A<int>, A<int>)", "operator>"},
      {"A::operator<=>(A const&) const", "A::operator<=>"},
      {"Ptr<A>::operator->() const", "Ptr::operator->"},
      {"A::operator[](long)", "A::operator[]"},
      {"operator new[](unsigned long)", "operator new[]"},
      {"A::operator unsigned long() const", "A::operator unsigned long"},
      {"ns::operator_table(int)", "ns::operator_table"},
      {"non-virtual thunk to A::run()", "A::run"},
      {"void (*pick<int>(int))(char)", ""},
      {"operator()", ""},
      {"operator()<int>", ""},
      {"cut<short(", ""},
      {"_ZN2at6nativeTooLongForTheDemangler", ""}};
  for (const auto& [full, brief] : names)
    EXPECT_EQ(function_text({.module = "/app", .function = full}), brief) << full;
  EXPECT_EQ(function_text({.function = "<module>"}), "<module>");
}

TEST(Stacks, LeadWithTheUsersFrameAndNameTheCallThatItMade) {
  const auto in = [](const std::string& module, std::string function) {
    return Frame{.module = "/lib/" + module, .function = std::move(function)};
  };
  const Frame driver = in("libcuda.so.1", "");
  const Frame user = in("app", "cudaHelper(int)");
  const std::vector<std::pair<Stack, std::string>> stacks = {
      {{user}, ""},
      {{driver, in("libcudart.so.13", ""), in("libcudart.so.13", "cudaMemcpy2D"), user}, "cudaMemcpy2D"},
      {{in("app", "cudaMallocHost"), in("app", "cudaError cudaMallocHost<int>(int**, unsigned long)"), user},
       "cudaMallocHost"},
      {{in("libcudart.so", "cudaMemcpyAsync_ptsz"), in("libucp.so.0", "ucp_put"), in("mca_pml_ucx.so", ""),
        in("libmpi.so.40", "PMPI_Type_free"), user},
       "MPI_Type_free"},
      {{in("libcudart.so", "cudaMemcpy"), in("libcublas.so.13", "cublasSetMatrix_64"), user},
       "cublasSetMatrix"},
      {{in("libcudart.so", "cudart::copy(int)"), user}, ""}};
  for (auto [stack, call] : stacks) {
    stack.push_back(in("libmpi.so.40", "MPI_Reduce"));  // which has called the user back
    EXPECT_EQ(own_frame(stack)->function, user.function);
    EXPECT_EQ(call_written(stack), call);
  }
}

TEST(Stacks, GeneratedCodeIsNeverTheUsersLine) {
  const auto at = [](std::string file, std::string function = "call") {
    return Frame{.function = std::move(function), .file = std::move(file), .line = 5};
  };
  const Frame library = at("/venv/lib/python3.12/site-packages/torch/_inductor/utils.py");
  const Frame command_line = at("<string>", "step");
  const std::string hashed = "/cab" + std::string(49, 'x') + ".py";
  for (const Frame& generated : {at("<string>", "launcher"), at("<string>", "dynamic_func"),
                                 at("<eval_with_key>.3"), at("/tmp/torchinductor_me/ab" + hashed),
                                 at("/scratch/cache/ab" + hashed), at("/home/me/.triton/cache/launch.py")}) {
    SCOPED_TRACE(generated.file);
    for (const char* own :
         {"/src/triton/train.py", "<stdin>", "/tmp/ipykernel_7/42.py", "<ipython-input-3-ab>"})
      EXPECT_EQ(own_frame({generated, library, command_line, at(own), at("/src/main.py")})->file, own);
    EXPECT_EQ(own_frame({generated, library, command_line, at("<string>", "<module>")})->function, "step");
    EXPECT_EQ(own_frame({generated, library})->file, library.file);
  }
  EXPECT_TRUE(is_users(at("/scratch/cache" + hashed)));
  EXPECT_FALSE(is_users(at("/src/triton/python/triton/runtime/jit.py")));
  for (const char* module : {"/cache/A7/__triton_launcher.cpython-312-x86_64-linux-gnu.so",
                             "/venv/site-packages/cupy/cuda/function.cpython-312-x86_64-linux-gnu.so"})
    EXPECT_EQ(own_frame({{.module = module}, {.module = "/app"}})->module, "/app");
}

TEST(Picture, ShowsBlocksHolesAndRows) {
  TestTable table;
  for (const Size block : {0, 2, 4}) table.map(kBase + block * kGranule, kGranule);
  const auto picture = [&](Size blocks, Size pitch) {
    return reservation_picture(table.view(), Range::of(kBase, blocks * kGranule),
                               Rows({kBase, Claim::device, pitch}, {1, 2}), Side::source);
  };
  EXPECT_EQ(picture(6, 2 * kGranule),
            "[r###][....][r###][....][####][....]   12 MiB, 3 of 6 blocks mapped, r = rows read");
  EXPECT_EQ(picture(4096, kGranule),
            "[r###][!...][####][....]~   8 GiB, 3 of 4096 blocks mapped, r = rows read, ! = rows in a hole");
}

TEST(Picture, ShowsAnOverrun) {
  EXPECT_EQ(
      allocation_picture({.address = kBase, .size = 256}, Rows({kBase + 128}, {896}), Side::destination),
      "[####wwww]!!!!!!!!!!!!!!!!!!!!!!!!   256 B, w = bytes written, ! = bytes outside it");
}

TEST(Message, NamesTheProgramsOwnFrames) {
  const Finding finding{.rule = Rule::overlap,
                        .outcome = Outcome::fixed,
                        .call = "cuMemcpy",
                        .stack = 1,
                        .message = {"one\x1b"},
                        .citations = {{"allocated at", 2}}};
  const auto stacks = [](StackId id) {
    const Frame named{.module = "/app",
                      .function = "(anonymous namespace)::Grid<int>::shift(int)",
                      .file = "/src/grid.cpp",
                      .line = 92};
    return Stack{{.module = "/lib/libcudart.so.13"},
                 id == 1 ? named : Frame{.module = "/lib/libsolver.so", .offset = 0x10}};
  };
  EXPECT_EQ(message_text(finding, 7, 3, stacks),
            "memguard: fixed overlap in cuMemcpy (pid 7, rank 3)\n"
            "  one\\x1b\n"
            "  called at     Grid::shift  grid.cpp:92\n"
            "  allocated at               libsolver.so+0x10\n");
}

}  // namespace
}  // namespace memguard::test
