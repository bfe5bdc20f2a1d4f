// Seeded by Catch2: rerun a failure with the --rng-seed that it prints.

#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <random>

#include "testing.hpp"

namespace {

/// One thread's round trips: up by one call, down by another, and compared with the source.
class ferryman {
 public:
  ferryman(std::uint64_t seed, std::size_t largest, const std::array<buffer, 2>& sources)
      : random_(seed),
        largest_(largest),
        sources_(sources),
        device_(memory::device, 2 * largest),
        hosts_{buffer(memory::pageable, 2 * largest), buffer(memory::pinned, 2 * largest),
               buffer(memory::registered, 2 * largest)},
        own_(seed % 4 == 0 ? cudaStreamDefault : cudaStreamNonBlocking) {
    for (const buffer& host : hosts_) fill_pattern(host, 0);
  }

  /// Returns the bytes that it moved, or zero if one was wrong.
  std::size_t round_trip() {
    std::size_t bytes = 16 * (1 + below(largest_ / 16 >> (below(2) == 0 ? 0 : below(16))));
    if (bytes > 64_KiB && below(8) != 0) bytes -= bytes % 4_KiB;
    const std::byte* const src = sources_.at(below(2)).data() + 8 * below(largest_ / 8);
    std::byte* const device = device_.data() + 8 * below(largest_ / 8);
    std::byte* const dst = hosts_.at(below(3)).data() + guard + 8 * below(largest_ / 8 - guard);
    std::memset(dst - guard, 0, guard);
    std::memset(dst + bytes, 0, guard);

    const cuferry::transfer upload = any_call().start(device, src, bytes, any_policy());
    any_call().start(dst, device, bytes, any_policy()).wait();

    const auto untouched = [](const std::byte* at) {
      return std::count(at, at + guard, std::byte{}) == guard;
    };
    const bool right =
        std::memcmp(dst, src, bytes) == 0 && untouched(dst - guard) && untouched(dst + bytes);
    return right ? 2 * bytes : 0;
  }

 private:
  static constexpr std::size_t guard = 64;

  std::size_t below(std::size_t limit) { return random_() % limit; }

  const public_call& any_call() { return every_call().at(below(every_call().size())); }

  cuferry::policy any_policy() {
    const auto how = cuferry::on(own_);
    const std::array choices{how,
                             how,
                             how.timed(),
                             how.urgent(),
                             how.background(),
                             how.via(cuferry::route::dma),
                             how.via(cuferry::route::kernel)};
    return choices.at(below(choices.size()));
  }

  std::mt19937_64 random_;
  std::size_t largest_;
  const std::array<buffer, 2>& sources_;
  buffer device_;
  std::array<buffer, 3> hosts_;
  stream own_;
};

struct memory_use {
  std::size_t resident = resident_bytes();
  /// Without the free memory that each arena keeps, which would hide a slow leak.
  std::size_t heap = ::mallinfo2().uordblks;  // NOLINT(concurrency-mt-unsafe)
};

/// Returns the memory in use after each of `stages`.
std::vector<memory_use> soak(std::size_t threads, std::size_t largest, std::uint64_t total,
                             std::size_t stages) {
  const std::array sources{buffer(memory::pageable, 2 * largest),
                           buffer(memory::pinned, 2 * largest)};
  fill_pattern(sources[0], 1);
  fill_pattern(sources[1], 2);
  std::vector<ferryman> crew;
  crew.reserve(threads);
  for (std::size_t i = 0; i < threads; ++i)
    crew.emplace_back(Catch::getSeed() + i, largest, sources);

  std::atomic<std::uint64_t> moved{0};
  std::atomic<std::uint64_t> trips{0};
  std::vector<memory_use> used;
  for (std::size_t stage = 1; stage <= stages; ++stage) {
    REQUIRE(all_threads(threads, [&](std::size_t thread) {
      for (; moved < total / stages * stage; ++trips) {
        const std::size_t bytes = crew[thread].round_trip();
        if (bytes == 0) return false;
        moved += bytes;
      }
      return true;
    }));
    const memory_use& now = used.emplace_back();
    std::printf("%.3f GB in %ju round trips; %zu MiB resident, %zu KiB of heap\n",
                static_cast<double>(moved) / 1e9, static_cast<std::uintmax_t>(trips),
                now.resident >> 20, now.heap >> 10);
  }
  cuferry::default_engine().check();
  return used;
}

}  // namespace

TEST_CASE("random round trips by every call from several threads keep every byte") {
  soak(4, 1_MiB, 100_MiB, 1);
}

// Hidden, because it takes a minute or more on a GPU.
TEST_CASE("a terabyte of them from sixteen threads keeps every byte, in flat memory", "[.soak]") {
  const auto used = soak(16, 32_MiB, 1'000'000'000'000, 10);
  CHECK(used.back().resident <= used[1].resident + 64_MiB);
  CHECK(used.back().heap <= used[1].heap + 2_MiB);
}
