#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/os/pages.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <new>

CUFERRY_DETAIL_BEGIN

/// Keeps large mappings that have been freed for the next allocation, because filling new pages
/// takes more than twice as long as filling used ones. Any thread may take or free a block.
///
/// The kept bytes and the bytes in use together never exceed the most that was in use at once.
/// Linux may take kept pages back whenever it is short of memory, and they then read as zeros.
class warm_pages {
  struct give_back {
    warm_pages* cache;
    std::size_t bytes;
    void operator()(std::byte* data) const { cache->keep(mapping(data, unmap{bytes})); }
  };

 public:
  using block = std::unique_ptr<std::byte, give_back>;

  /// Returns a block of at least `bytes`, with any contents. A forked child gets the block only if
  /// `inherited` is set.
  static block take(std::size_t bytes, bool inherited) {
    static auto* const cache = new warm_pages;
    mapping pages = cache->find(round_up(std::min<std::size_t>(bytes, PTRDIFF_MAX), page_size()));
    const std::size_t length = pages.get_deleter().bytes;
    ::madvise(pages.get(), length, inherited ? MADV_DOFORK : MADV_DONTFORK);
    return {pages.release(), give_back{cache, length}};
  }

 private:
  /// False in a forked child, which has none of the kept pages, and may have inherited `mutex_` in
  /// its locked state.
  [[nodiscard]] bool is_usable() const { return ::getpid() == owner_; }

  mapping find(std::size_t bytes) {
    if (!is_usable()) return map_pages(bytes);
    std::list<mapping> evicted;  // Unmapped once the lock is free.
    const std::scoped_lock lock(mutex_);
    mapping pages = take_best_fit(bytes);
    if (!pages) pages = map_pages(bytes);
    in_use_ += pages.get_deleter().bytes;
    peak_ = std::max(peak_, in_use_);
    while (in_use_ + kept_bytes_ > peak_) {
      kept_bytes_ -= kept_.front().get_deleter().bytes;
      evicted.splice(evicted.end(), kept_, kept_.begin());
    }
    return pages;
  }

  /// Takes the smallest kept mapping that holds `bytes`, or returns null if there is none. The
  /// mapping is cut at the next multiple of a huge page, and the rest of it stays kept.
  mapping take_best_fit(std::size_t bytes) {
    auto best = kept_.end();
    for (auto each = kept_.begin(); each != kept_.end(); ++each) {
      const std::size_t length = each->get_deleter().bytes;
      if (length >= bytes && (best == kept_.end() || length < best->get_deleter().bytes))
        best = each;
    }
    if (best == kept_.end()) return {};
    const std::size_t length = best->get_deleter().bytes;
    const std::size_t taken = std::min(length, round_up(bytes, huge_page));
    std::byte* const data = best->release();
    if (taken < length) {
      *best = mapping(data + taken, unmap{length - taken});
    } else {
      kept_.erase(best);
    }
    kept_bytes_ -= taken;
    return {data, unmap{taken}};
  }

  void keep(mapping pages) noexcept {
    if (!is_usable()) return;
    const std::size_t bytes = pages.get_deleter().bytes;
    // Linux refuses `MADV_FREE` for locked memory. Such memory is not kept, since Linux could not
    // take it back.
    const bool keeps = bytes >= huge_page && ::madvise(pages.get(), bytes, MADV_FREE) == 0 &&
                       ::madvise(pages.get(), bytes, MADV_DONTFORK) == 0;
    const std::scoped_lock lock(mutex_);
    in_use_ -= bytes;
    if (!keeps) return;
    try {
      join_neighbours(kept_.emplace_back(std::move(pages)));
      kept_bytes_ += bytes;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the pages are unmapped
    }
  }

  /// Merges `freed` with the kept mappings that adjoin it, so that a mapping which was cut for a
  /// smaller allocation becomes whole again.
  void join_neighbours(mapping& freed) {
    const auto end_of = [](const mapping& pages) {
      return pages.get() + pages.get_deleter().bytes;
    };
    kept_.remove_if([&](mapping& each) {
      if (end_of(each) != freed.get() && each.get() != end_of(freed)) return false;
      const unmap both{each.get_deleter().bytes + freed.get_deleter().bytes};
      freed = mapping(std::min(each.release(), freed.release()), both);
      return true;
    });
  }

  const pid_t owner_ = ::getpid();
  // Guards the members below.
  std::mutex mutex_;
  std::list<mapping> kept_;  // The oldest comes first.
  std::size_t kept_bytes_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
};

CUFERRY_DETAIL_END
