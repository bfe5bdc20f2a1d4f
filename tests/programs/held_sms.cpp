// A process's first calls, beside a kernel that could be waiting for their data. It passes if they
// all end before that kernel does.

#include <cuferry/cuferry.hpp>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "support/buffers.hpp"
#include "support/files.hpp"
#include "support/kernels.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

constexpr std::size_t copied_bytes = 1_MiB;

std::vector<cuferry::segment> last_first(std::byte* dst, const std::byte* src, std::size_t piece) {
  std::vector<cuferry::segment> pieces;
  for (std::size_t at = copied_bytes; at > 0; at -= piece) {
    pieces.push_back({dst + at - piece, src + at - piece, piece});
  }
  return pieces;
}

/// `move(dst, src)` takes a pattern up and down.
template <class Move>
bool round_trip(const buffer& host, const buffer& device, const Move& move) {
  static std::uint64_t key = 0;
  fill_pattern(host, ++key);
  move(device.data(), host.data());
  fill_pattern(host, 0);
  move(host.data(), device.data());
  return holds_pattern(host, key);
}

bool plain_copies_arrive(const buffer& host, const buffer& device, const cuferry::policy& how) {
  return round_trip(host, device,
                    [&](std::byte* dst, const std::byte* src) {
                      cuferry::memcpy(dst, src, copied_bytes, how);
                    }) &&
         round_trip(host, device, [&](std::byte* dst, const std::byte* src) {
           cuferry::memcpy_batch(last_first(dst, src, 16_KiB), how);
         });
}

bool other_calls_arrive(const buffer& host, const buffer& device, const cuferry::policy& how) {
  const scratch_directory directory;
  const auto batch = [&](std::byte* dst, const std::byte* src) {
    cuferry::memcpy_batch(last_first(dst, src, 128), how);
  };
  const auto rows = [&](std::byte* dst, const std::byte* src) {
    for (const std::size_t at : {0U, 8U})
      cuferry::memcpy_2d(dst + at, 16, src + at, 16, 8, copied_bytes / 16, how);
  };
  const auto narrow_rows = [&](std::byte* dst, const std::byte* src) {
    for (const std::size_t at : {0U, 4U})
      cuferry::memcpy_2d(dst + at, 8, src + at, 8, 4, copied_bytes / 8, how);
  };
  const auto small = [&](std::byte* dst, const std::byte* src) {
    for (std::size_t at = 0; at < copied_bytes; at += 128_KiB)
      cuferry::memcpy(dst + at, src + at, 128_KiB, how);
  };
  const auto file = [&](std::byte* dst, const std::byte* src) {
    std::vector<cuferry::const_file_entry> saved;
    std::vector<cuferry::file_entry> loaded;
    for (const cuferry::segment& piece : last_first(dst, src, 4_KiB)) {
      saved.push_back({piece.src, saved.size() * 4_KiB, 4_KiB});
      loaded.push_back({piece.dst, loaded.size() * 4_KiB, 4_KiB});
    }
    cuferry::write_file(directory / "saved", saved, how, {false});
    cuferry::read_file(directory / "saved", loaded, how);
  };
  return round_trip(host, device, batch) && round_trip(host, device, rows) &&
         round_trip(host, device, narrow_rows) && round_trip(host, device, small) &&
         round_trip(host, device, file);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const std::string way = argc > 1 ? argv[1] : "";
  const buffer pageable(memory::pageable, copied_bytes);
  const buffer pinned(memory::pinned, copied_bytes);
  const buffer device(memory::device, copied_bytes);
  const stream own;
  const stream theirs;
  if (way == "prepared") cuferry::default_engine().prepare();
  (way == "one_thread" ? launch_delay : launch_on_every_sm)(theirs.get(), 3s);

  bool right = true;
  for (const buffer* host : {&pageable, &pinned}) {
    for (const auto& how : {cuferry::policy(), cuferry::on(own), cuferry::on(own).urgent()}) {
      right = right && plain_copies_arrive(*host, device, how) &&
              other_calls_arrive(*host, device, how);
    }
  }
  const bool in_time = cudaStreamQuery(theirs.get()) == cudaErrorNotReady;

  // The kernels that were called off run now, and must do nothing. Later calls get kernels again.
  fill_pattern(pinned, 99);
  cuda_try(cudaDeviceSynchronize());
  right = right && holds_pattern(pinned, 99);
  const auto pieces = last_first(device.data(), pinned.data(), 64);
  const auto report = cuferry::memcpy_batch_async(pieces, cuferry::on(own).load_kernels()).report();
  const bool by_kernel = report.via == cuferry::route::kernel;
  std::printf("right: %d; in time: %d; by kernel afterwards: %d\n", right ? 1 : 0, in_time ? 1 : 0,
              by_kernel ? 1 : 0);
  return right && in_time && by_kernel ? EXIT_SUCCESS : EXIT_FAILURE;
}
