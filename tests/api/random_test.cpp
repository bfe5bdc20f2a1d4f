// Seeded by Catch2: rerun a failure with the --rng-seed that it prints.

#include <cstring>
#include <random>

#include "testing.hpp"

namespace {

/// Buffers of several kinds, and beside each the bytes that it should hold.
class shadowed_memory {
 public:
  static constexpr std::size_t bytes = 3_MiB;

  shadowed_memory(std::uint64_t seed, cudaStream_t where, const cuferry::engine& engine)
      : random_(seed), where_(where), how_(cuferry::on(where).with(engine)) {
    for (const memory kind : {memory::device, memory::device, memory::pageable, memory::pageable,
                              memory::pinned, memory::registered}) {
      const std::uint64_t key = random_() % 1'000'000;
      put_pattern(actual_.emplace_back(kind, bytes).data(), bytes, key);
      expected_.push_back(pattern(key, bytes));
    }
  }

  /// Enqueues one copy, which may depend on any of the earlier ones.
  void step() {
    std::size_t from = below(2);
    std::size_t to = (from + 1 + below(5)) % 6;
    if (below(2) == 0) std::swap(from, to);
    const std::size_t length = 1 + below(bytes >> (below(2) == 0 ? 0 : below(20)));
    const std::size_t read_at = below(bytes - length + 1);
    const std::size_t write_at = below(bytes - length + 1);
    std::memcpy(&expected_[to][write_at], &expected_[from][read_at], length);

    std::byte* const dst = actual_[to].data() + write_at;
    const std::byte* const src = actual_[from].data() + read_at;
    const std::array policies{
        how_, how_, how_, how_.urgent(), how_.background(), how_.via(cuferry::route::kernel)};
    const cuferry::policy& how = policies.at(below(policies.size()));
    const std::size_t style = below(8);
    if (style == 0) {
      cuferry::memcpy(dst, src, length, how);
    } else if (style < 4) {
      cuferry::memcpy_async(dst, src, length, how).detach();
    } else {
      pending_.at(below(pending_.size())) = cuferry::memcpy_async(dst, src, length, how);
    }
  }

  [[nodiscard]] bool matches() const {
    cuda_try(cudaStreamSynchronize(where_));
    for (std::size_t i = 0; i < actual_.size(); ++i) {
      if (std::memcmp(contents(actual_[i]).data(), expected_[i].data(), bytes) != 0) return false;
    }
    return true;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  std::mt19937_64 random_;
  cudaStream_t where_;
  cuferry::policy how_;
  std::vector<buffer> actual_;
  std::vector<std::vector<std::byte>> expected_;
  std::array<cuferry::transfer, 8> pending_;
};

}  // namespace

TEST_CASE("random dependent copies from several threads match a plain memcpy") {
  const std::size_t staging_bytes = GENERATE(as<std::size_t>{}, 1_MiB, 6_MiB, 256_MiB);
  const int workers = GENERATE(1, 5);
  CAPTURE(staging_bytes, workers);
  const auto engine = test_engine(staging_bytes, workers);
  const stream shared;
  const std::uint64_t seed =
      Catch::getSeed() + staging_bytes + static_cast<std::size_t>(workers) * 8;
  CHECK(all_threads(6, [&](std::size_t thread) {
    const stream own;
    const std::array<cudaStream_t, 6> streams{shared.get(),     shared.get(),        own.get(),
                                              cudaStreamLegacy, cudaStreamPerThread, own.get()};
    shadowed_memory buffers(seed + thread, streams.at(thread), engine);
    for (int round = 0; round < 3; ++round) {
      for (int i = 0; i < 25; ++i) buffers.step();
      if (!buffers.matches()) return false;
    }
    return true;
  }));
  CHECK(engine.stats().staged_copies > 0);
  CHECK(engine.stats().pinned_bytes <= staging_bytes);
  CHECK_NOTHROW(engine.check());
}
