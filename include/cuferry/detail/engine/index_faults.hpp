#pragma once

// Indices that are on the device are checked by the kernel that reads them. It tells of a bad one
// through a word of pinned memory, which the transfer's `operation` reads once the kernel has run.

#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/pinned/region.hpp>

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// An engine's words for that, which are pinned a page at a time on first need. Thread-safe.
class fault_word_pool {
  struct give_back {
    fault_word_pool* pool;
    void operator()(std::uint64_t* done) const {
      const std::scoped_lock lock(pool->mutex_);
      pool->free_.push_back(done);  // It has room for all the words.
    }
  };

 public:
  using word = std::unique_ptr<std::uint64_t, give_back>;

  explicit fault_word_pool(const context& owner) : owner_(owner) {}

  /// The word is zero. Keep it until no kernel can write it any more.
  word take() {
    std::unique_lock lock(mutex_);
    if (free_.empty()) {
      lock.unlock();
      std::list<pinned_region> page;
      auto* const first = reinterpret_cast<std::uint64_t*>(page.emplace_back(owner_, bytes).data());
      // This is destroyed before `page` if it throws, so that nothing is unpinned under the lock.
      const std::scoped_lock adding(mutex_);
      free_.reserve((pages_.size() + 1) * words);
      pages_.splice(pages_.end(), page);
      for (std::size_t i = 1; i < words; ++i) free_.push_back(first + i);
      return {first, {this}};
    }
    word taken(free_.back(), {this});
    free_.pop_back();
    *taken = 0;
    return taken;
  }

 private:
  static constexpr std::size_t bytes = 4 * kib;
  static constexpr std::size_t words = bytes / sizeof(std::uint64_t);

  const context owner_;
  std::mutex mutex_;  // Guards the members below. It is never held across a CUDA call.
  std::list<pinned_region> pages_;
  std::vector<std::uint64_t*> free_;
};

/// The error for a word that holds a `bad_index_mark`.
CUFERRY_COLD inline error bad_index_error(std::uint64_t mark) {
  return {std::make_error_code(std::errc::invalid_argument),
          text("cuferry: the %s's index at position %llu, in device memory, is outside its table",
               mark % 2 == 1 ? "destination" : "source",
               static_cast<unsigned long long>(mark / 2 - 1))};
}

CUFERRY_DETAIL_END
