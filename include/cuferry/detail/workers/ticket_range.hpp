#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <atomic>
#include <cstdint>

CUFERRY_DETAIL_BEGIN

/// A range of numbers from which many threads take one number each, without a lock or a retry. A
/// `job_queue` hands out its slices with it. Both ends of the range share one atomic word, so a
/// single addition takes a number and tells whether that number was in the range.
class ticket_range {
 public:
  struct range {
    std::uint32_t next = 0;
    std::uint32_t end = 0;

    [[nodiscard]] std::uint32_t left() const { return next < end ? end - next : 0; }
  };

  [[nodiscard]] range load() const { return unpack(word_.load(std::memory_order_relaxed)); }

  /// Advances `next`, and returns the range as it was before. If that range had any numbers `left`,
  /// its `next` belongs to the caller. Taking from an empty range advances `next` too, so check
  /// with `load` first: `next` then passes `end` by no more than the number of threads.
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
