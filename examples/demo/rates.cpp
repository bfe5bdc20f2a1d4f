// Shows cuferry beside cudaMemcpy on this machine. benchmarks/ has the thorough version.

#include <cuferry/cuferry.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "support/buffers.hpp"
#include "support/pattern.hpp"

namespace {

using namespace support;

enum class task { upload, download, download_to_new_memory };

void plain_copy(void* dst, const void* src, std::size_t bytes) {
  cuda_try(cudaMemcpy(dst, src, bytes, cudaMemcpyDefault));
  cuda_try(cudaStreamSynchronize(nullptr));
}

void ferried_copy(void* dst, const void* src, std::size_t bytes) {
  cuferry::memcpy(dst, src, bytes);
}

class table {
 public:
  table() {
    fill_pattern(ordinary_, 1);
    fill_pattern(pinned_, 1);
    plain_copy(device_.data(), ordinary_.data(), device_.size());
    std::printf("%-30s %11s %9s %9s %13s\n", "GB/s", "cudaMemcpy", "cuferry", "speed-up",
                "pinned (link)");
  }

  void print_row(const char* name, task what, std::size_t bytes) {
    std::array<std::vector<double>, 3> rates;
    for (int round = bytes < 1_GiB ? 15 : 3; round > 0; --round) {
      rates[0].push_back(rate(plain_copy, what, ordinary_, bytes));
      rates[1].push_back(rate(ferried_copy, what, ordinary_, bytes));
      rates[2].push_back(
          rate(plain_copy, what == task::upload ? what : task::download, pinned_, bytes));
    }
    for (auto& each : rates) std::sort(each.begin(), each.end());
    const auto median = [&](std::size_t i) { return rates.at(i)[rates.at(i).size() / 2]; };
    std::printf("%-30s %11.1f %9.1f %8.1fx %13.1f\n", name, median(0), median(1),
                median(1) / median(0), median(2));
  }

  void verify() {
    fill_pattern(ordinary_, 2);
    cuferry::copy(ordinary_, device_);
    if (!holds_pattern(cuferry::to_host(device_), 2)) throw std::runtime_error("wrong bytes");
    std::puts("A round trip of 1 GiB came back with every byte verified.");
  }

 private:
  /// Each copy takes the next part of `host`, so that the CPU's cache doesn't have it.
  template <class Copy>
  double rate(Copy copy, task what, const buffer& host, std::size_t bytes) {
    offset_ = offset_ + 2 * bytes <= host.size() ? offset_ + bytes : 0;
    const buffer fresh(memory::pageable, bytes);
    std::byte* const part =
        what == task::download_to_new_memory ? fresh.data() : host.data() + offset_;
    const auto start = std::chrono::steady_clock::now();
    if (what == task::upload) {
      copy(device_.data(), part, bytes);
    } else {
      copy(part, device_.data(), bytes);
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    return static_cast<double>(bytes) / took.count() / 1e9;
  }

  buffer device_{memory::device, 1_GiB};
  buffer ordinary_{memory::pageable, 1_GiB};
  buffer pinned_{memory::pinned, 1_GiB};
  std::size_t offset_ = 0;
};

}  // namespace

int main() try {
  if (!has_gpu()) return exit_code_without_gpu();
  cudaDeviceProp gpu{};
  cuda_try(cudaGetDeviceProperties(&gpu, 0));
  std::printf("Ordinary host memory to and from %s\n\n", gpu.name);

  table rates;
  rates.print_row("4 MiB up", task::upload, 4_MiB);
  rates.print_row("4 MiB down", task::download, 4_MiB);
  rates.print_row("100 MB up", task::upload, 100'000'000);
  rates.print_row("100 MB down", task::download, 100'000'000);
  rates.print_row("1 GiB up", task::upload, 1_GiB);
  rates.print_row("1 GiB down", task::download, 1_GiB);
  rates.print_row("1 GiB down, into new memory", task::download_to_new_memory, 1_GiB);

  const cuferry::statistics totals = cuferry::default_engine().stats();
  std::printf("\n%d workers and %zu MiB of staging memory; %lu copies staged, %lu fell back.\n",
              totals.workers, totals.pinned_bytes >> 20, totals.staged_copies, totals.fallbacks);
  rates.verify();
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
