// 2D and 3D copies, and the rule by which the driver accepts them.
#include <algorithm>
#include <bit>
#include <random>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

static CUresult peer_3d(const CUDA_MEMCPY3D& copy) {
  auto peer = std::bit_cast<CUDA_MEMCPY3D_PEER>(copy);
  peer.srcContext = peer.dstContext = context();
  return cuMemcpy3DPeer(&peer);
}

CHECK(hole_between_rows) {
  const Address base = blocks("#.#");
  const End rows{kDevice, base, 2 * kG};
  const End out{kHost, pageable(2), 1};
  const CUDA_MEMCPY2D copy = shape_2d(out, rows, 1, 2);
  EXPECT(cuMemcpy2D(&copy), 1);
  EXPECT(cuMemcpy2DUnaligned(&copy), 1);
  EXPECT(cuMemcpy2DAsync(&copy, stream()), 1);
  EXPECT(copy_2d(rows, out, 1, 2), 1);
  EXPECT(copy_2d(out, {kUnified, base, 2 * kG}, 1, 2), 1);
  EXPECT(copy_2d(out, {kHost, base, 2 * kG}, 1, 2), 1);
  EXPECT(copy_3d(out, rows, 1, 2, 1), 1);
  EXPECT(cuMemsetD2D8(base, 2 * kG, 0, 1, 2), 1);
}

CHECK(base_in_a_hole) {
  const End rows{.type = kDevice, .address = blocks(".##"), .pitch = kG, .y = 1, .slice_rows = 3};
  const End out{.type = kDevice, .address = plain(2), .pitch = 1, .slice_rows = 2};
  EXPECT(copy_2d(out, rows, 1, 2), 1);
  EXPECT(copy_3d(out, rows, 1, 2, 1), 1);
  EXPECT(peer_3d(shape_3d(out, rows, 1, 2, 1)), 1);
}

RISKY_CHECK(unified_base_in_a_hole, kProcess) {
  const End rows{.type = kUnified, .address = blocks(".##"), .pitch = kG, .y = 1};
  const End out{kDevice, plain(2), 1};
  SEGFAULTS(copy_2d(out, rows, 1, 2));
}

RISKY_CHECK(host_labelled_base_in_a_hole, kProcess) {
  const End rows{.type = kHost, .address = blocks(".##"), .pitch = kG, .y = 1, .slice_rows = 3};
  const End out{.type = kDevice, .address = plain(2), .pitch = 1, .slice_rows = 2};
  SEGFAULTS(copy_3d(out, rows, 1, 2, 1));
}

CHECK(hole_between_offset_rows) {
  const Address out = pageable(2);
  OK(copy_2d({kHost, out, 1}, {.type = kDevice, .address = blocks("###.#."), .pitch = 2 * kG, .y = 1}, 1, 2));
  EXPECT(host(out)[0] * 10 + host(out)[1], 35);
}

RISKY_CHECK(offset_row_in_a_hole, kContext) {
  const End rows{.type = kDevice, .address = blocks("###..."), .pitch = 2 * kG, .y = 1};
  const Address spare = plain(64);
  const End out{kHost, pageable(2), 1};
  EXPECT(copy_2d(out, rows, 1, 2), 719);
  EXPECT(cuCtxSynchronize(), 719);
  EXPECT(cuMemsetD8(spare, 0, 1), 719);
  Address address = 0;
  CUdevice device = 0;
  EXPECT(cuMemAlloc(&address, 64), 719);
  EXPECT(cuCtxGetDevice(&device), 0);
  EXPECT(cuMemGetAddressRange(&address, nullptr, spare), 719);
  EXPECT(cuMemFree(spare), 719);
}

CHECK(rows_over_adjacent_mappings) {
  const Address base = blocks("###");
  const Address out = pageable(4);
  OK(copy_2d({kHost, out, 2}, {kDevice, base + kG - 1, kG}, 2, 2));
  EXPECT(Bytes(host(out), host(out) + 4) == Bytes({1, 2, 2, 3}), true);
  OK(cuMemsetD2D8(base + kG - 1, kG, 9, 2, 2));
  EXPECT(read(base + 2 * kG - 2, 4) == Bytes({2, 9, 9, 3}), true);
}

CHECK(rights_between_rows) {
  const End out{kHost, pageable(2), 1};
  const End around_read_only{kDevice, blocks("#r#"), 2 * kG};
  const End around_no_access{kDevice, blocks("#n#"), 2 * kG};
  EXPECT(copy_2d(out, around_read_only, 1, 2), 0);
  EXPECT(copy_2d(around_read_only, out, 1, 2), 1);
  EXPECT(copy_2d(out, around_no_access, 1, 2), 1);
  EXPECT(cuMemsetD2D8(around_no_access.address, 2 * kG, 0, 1, 2), 1);
  EXPECT(copy_2d(out, {.type = kDevice, .address = blocks("n#"), .pitch = kG, .y = 1}, 1, 1), 1);
}

RISKY_CHECK(rights_under_rows, kContext) {
  const End out{kHost, pageable(2), 1};
  const Address read_only = blocks("#r");
  EXPECT(copy_2d(out, {kDevice, blocks("#n"), kG}, 1, 2), 1);
  EXPECT(copy_2d({kDevice, read_only, kG}, out, 1, 2), 1);
  OK(cuCtxSynchronize());
  const CUresult result = copy_2d({.type = kDevice, .address = read_only, .pitch = kG, .y = 1}, out, 1, 1);
  EXPECT(result != 0 ? result : cuCtxSynchronize(), 719);
}

CHECK(offsets_in_plain_memory) {
  const Address base = plain(1024);
  const End out{kHost, pageable(1024), 256};
  OK(copy_2d(out, {.type = kDevice, .address = base, .pitch = 256, .y = 2}, 256, 2));
  EXPECT(copy_2d(out, {.type = kDevice, .address = base, .pitch = 256, .y = 3}, 256, 2), 1);
  about("the last row needs no padding");
  OK(copy_2d(out, {kDevice, base, 1000}, 24, 2));
  EXPECT(copy_2d(out, {kDevice, base, 1000}, 25, 2), 1);
}

CHECK(pitches) {
  const Address base = plain(kPage);
  const End out{kHost, pageable(kPage), 256};
  EXPECT(copy_2d(out, {kDevice, base, 32}, 64, 2), 1);
  EXPECT(copy_2d(out, {kDevice, base, 64, 1}, 64, 2), 1);
  EXPECT(copy_2d(out, {kDevice, base, 0}, 64, 2), 0);
  EXPECT(copy_2d({kHost, out.address, 32}, {kDevice, base, 64}, 64, 2), 1);
  EXPECT(copy_2d(out, {kDevice, base, 0}, 64, 1), 0);
  EXPECT(copy_2d(out, {kDevice, base, 0, 8}, 64, 1), 0);
  EXPECT(copy_2d(out, {kDevice, base, 0, 0, 1}, 64, 1), 0);
  EXPECT(copy_2d(out, {kDevice, base, 32}, 64, 1), 1);
  EXPECT(copy_2d(out, {kDevice, base, 64, 1}, 64, 1), 1);
  EXPECT(copy_2d(out, {kDevice, base, 32}, 64, 0), 0);
  EXPECT(copy_2d({kHost, 0}, {kDevice, 0}, 0, 2), 0);
  const CUDA_MEMCPY2D odd = shape_2d({kDevice, plain(kPage) + 1, 37}, {kDevice, base + 3, 101}, 33, 5);
  OK(cuMemcpy2D(&odd));
  OK(cuMemcpy2DUnaligned(&odd));
  OK(cuMemcpy2DAsync(&odd, nullptr));
}

CHECK(zero_means_dense) {
  const Address base = plain(200);
  OK(cuMemcpyHtoD(base, pattern(200).data(), 200));
  const End out{.type = kHost, .address = pageable(kPage), .pitch = 10, .slice_rows = 2};
  // Where in the source each row of 10 bytes came from.
  const auto rows = [&](const End& from, size_t height, size_t depth) {
    const CUresult result =
        depth == 0 ? copy_2d(out, from, 10, height) : copy_3d(out, from, 10, height, depth);
    if (result != CUDA_SUCCESS) return "error " + std::to_string(result);
    std::string starts;
    for (size_t row = 0; row < height * std::max<size_t>(depth, 1); ++row) {
      starts += (row == 0 ? "" : " ") + std::to_string(host(out.address)[row * 10]);
    }
    return starts;
  };
  EXPECT(rows({kDevice, base}, 3, 0), "0 10 20");
  EXPECT(rows({kDevice, base, 0, 3}, 2, 0), "3 16");
  EXPECT(rows({kDevice, base, 0, 0, 2}, 2, 0), "20 30");
  EXPECT(rows({kDevice, base, 0, 0, 2}, 1, 0), "20");
  EXPECT(rows({kDevice, base, 0, 3, 2}, 1, 0), "29");
  EXPECT(rows({kDevice, base + 185}, 2, 0), "error 1");
  EXPECT(rows({kDevice, base}, 2, 2), "0 10 20 30");
  EXPECT(rows({kDevice, base, 16}, 2, 2), "0 16 32 48");
  EXPECT(rows({kDevice, base, 16, 0, 1}, 2, 2), "16 32 64 80");
  EXPECT(rows({kDevice, base, 16, 0, 0, 1}, 2, 1), "32 48");
  EXPECT(rows({kDevice, base, 16, 0, 1, 1}, 2, 1), "64 80");
  about("at the destination");
  const Address dense = pageable(kPage);
  OK(copy_2d({kHost, dense}, {kDevice, base, 50}, 10, 2));
  EXPECT(host(dense)[0] * 1000 + host(dense)[10], 50);
}

CHECK(huge_pitch) {
  constexpr size_t kPitch = size_t{5} << 30;
  Address base = 0;
  if (cuMemAlloc(&base, kPitch + 1) == CUDA_ERROR_OUT_OF_MEMORY) skip("it needs 5 GiB");
  const Address out = pageable(2);
  OK(cuMemsetD8(base + kPitch, 5, 1));
  OK(copy_2d({kHost, out, 1}, {kDevice, base, kPitch}, 1, 2));
  EXPECT(host(out)[1], 5);
  OK(cuMemFree(base));
}

CHECK(slice_heights) {
  const Address base = plain(kPage);
  const End out{.type = kHost, .address = pageable(kPage), .pitch = 16, .slice_rows = 4};
  const auto from = [&](size_t slice_rows, size_t y = 0, size_t z = 0) {
    return End{kDevice, base, 16, 0, y, z, slice_rows};
  };
  EXPECT(copy_3d(out, from(4), 16, 4, 2), 0);
  EXPECT(copy_3d(out, from(0), 16, 4, 1), 0);
  EXPECT(copy_3d(out, from(0, 1), 16, 4, 1), 0);
  EXPECT(copy_3d(out, from(0, 0, 1), 16, 4, 1), 0);
  EXPECT(copy_3d(out, from(0), 16, 4, 2), 0);
  EXPECT(copy_3d(out, from(0), 16, 1, 2), 0);
  EXPECT(copy_3d(out, from(3), 16, 4, 1), 1);
  EXPECT(copy_3d(out, from(3), 16, 4, 2), 1);
  EXPECT(copy_3d(out, from(4, 1), 16, 4, 1), 1);
  EXPECT(copy_3d(out, from(4, 1), 16, 4, 2), 1);
  EXPECT(copy_3d(out, from(4), 16, 4, 0), 0);
}

// Every named byte is mapped, so no copy here can fault.
CHECK(random_span_rule) {
  constexpr int kCopies = 1000;
  const std::string layout = "###.##.#..####.#.###..##.#####.#";
  const Address base = blocks(layout);
  const Address out = pageable(kPage);
  const auto mapped = [&](size_t start, size_t size) {
    const size_t last = (start + size - 1) / kG;
    return last < layout.size() && layout.find('.', start / kG) > last;
  };
  std::mt19937_64 random(1);
  int rejected = 0;
  for (int done = 0; done < kCopies;) {
    const size_t width = 1 + random() % 64;
    const size_t height = 1 + random() % 3;
    const size_t depth = 1 + random() % 2;
    const size_t start = random() % (layout.size() * kG);
    End from{kDevice, base + start, 128 + random() % (2 * kG), random() % 64, random() % 3, random() % depth};
    from.slice_rows = from.y + height + random() % 2;
    Bytes expected;
    for (size_t row = 0; row < height * depth; ++row) {
      const size_t at =
          start + ((from.z + row / height) * from.slice_rows + from.y + row % height) * from.pitch + from.x;
      for (size_t i = 0; i < width && mapped(at, width); ++i) expected.push_back((at + i) / kG + 1);
    }
    if (expected.size() != width * height * depth) continue;

    about("copy " + std::to_string(done++));
    const bool accepted = mapped(start, ((depth - 1) * from.slice_rows + height - 1) * from.pitch + width);
    const End to{.type = kHost, .address = out, .pitch = width, .slice_rows = height};
    EXPECT(depth == 1 ? copy_2d(to, from, width, height) : copy_3d(to, from, width, height, depth),
           accepted ? 0 : 1);
    if (accepted) EXPECT(Bytes(host(out), host(out) + expected.size()) == expected, true);
    rejected += accepted ? 0 : 1;
  }
  EXPECT(rejected > kCopies / 5 && rejected < kCopies * 4 / 5, true);
}

}  // namespace memguard::conformance
