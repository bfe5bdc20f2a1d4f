#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <atomic>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// A range of numbers that many threads take from, one each, without a lock or a retry.
class ticket_range {
 public:
  struct range {
    std::uint32_t next = 0;
    std::uint32_t end = 0;

    [[nodiscard]] std::uint32_t left() const { return next < end ? end - next : 0; }
  };

  [[nodiscard]] range load() const { return unpack(word_.load(std::memory_order_relaxed)); }

  /// Returns the range as it was. Its `next` is the caller's if any was `left`. Look with `load`
  /// first, so that `next` overshoots by no more than the number of threads.
  range take() { return unpack(word_.fetch_add(1, std::memory_order_acquire)); }

  range exchange(range numbers) {
    return unpack(word_.exchange(std::uint64_t{numbers.end} << 32 | numbers.next));
  }

 private:
  static range unpack(std::uint64_t word) {
    return {static_cast<std::uint32_t>(word), static_cast<std::uint32_t>(word >> 32)};
  }

  std::atomic<std::uint64_t> word_{0};
};

CUFERRY_DETAIL_END
