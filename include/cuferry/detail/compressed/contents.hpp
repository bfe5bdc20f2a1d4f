#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/kernels/compression_logic.hpp>
#include <cuferry/detail/pinned/caching_pool.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// A slab of scratch holds the states of the windows, and then two compressed windows.
inline constexpr std::size_t window_states_bytes = link_line;
inline constexpr std::size_t window_scratch_bytes = tuning::scratch_slab / 2 - window_states_bytes;
inline constexpr std::size_t max_window_tiles =
    (window_scratch_bytes - link_line) / (tiles::tile_bytes + tiles::entry_bytes);

static_assert(kernel_excess::state_count * sizeof(tiles::window_record) <= window_states_bytes);
static_assert(window_scratch_bytes / tiles::word_bytes <= UINT32_MAX >> tiles::entry_size_bits);

/// The sizes that a range of `plain_bytes` had when it was last compressed, window by window.
struct size_history {
  std::size_t plain_bytes = 0;
  std::vector<unsigned> windows;
};

/// What one store has put, or will put, into a compressed buffer: the pinned memory, and where each
/// window lies in it. Whoever enqueues work on it must keep it alive until that work has ended. Any
/// thread may use it.
///
/// It starts with memory for data that doesn't shrink at all. The windows' reserved parts come
/// first, and their excess follows without gaps, so the blocks that turn out to be unused are the
/// last ones.
class compressed_contents {
 public:
  using block = std::shared_ptr<std::byte>;

  struct window {
    std::size_t plain_offset;
    unsigned plain_bytes;
    unsigned reserved;    ///< See `tiles::stored_window`.
    std::uint64_t start;  ///< The same.
  };

  /// Unless it is `compressed`, the range lies in the blocks as it is, and there are no windows.
  /// It shares the blocks of `earlier`, which may be null, if that is as large.
  compressed_contents(const char* call, caching_pool& pool, std::size_t bytes,
                      tiles::element_format elements, bool compressed, const size_history& history,
                      const compressed_contents* earlier)
      : plain_bytes(bytes), format(elements) {
    const std::size_t capacity = compressed ? lay_out_windows(history) : bytes;
    const auto allocate = [&](std::size_t size) {
      void* const data = pool.allocate(call, size, caching_pool::default_alignment, nullptr);
      return block(static_cast<std::byte*>(data),
                   [&pool](std::byte* unused) { pool.free_now("compressed_buffer", unused); });
    };
    while (block_bytes() < tuning::min_compressed_block ||
           block_bytes() * tiles::stored_window::max_blocks < capacity) {
      ++block_shift_;
    }
    capacity_ = capacity;
    if (earlier != nullptr && earlier->capacity_ == capacity) blocks_ = earlier->blocks();
    for (std::size_t at = blocks_.size() * block_bytes(); at < capacity; at += block_bytes()) {
      blocks_.push_back(allocate(std::min(block_bytes(), capacity - at)));
    }
    if (!is_compressed()) return;
    // A store takes the states of its first two windows from the first two records.
    const std::size_t count = std::max<std::size_t>(windows_.size(), 2);
    records_ = allocate(count * sizeof(tiles::window_record));
    std::uninitialized_fill_n(records(), count, tiles::window_record{reserved_bytes_, 0});
  }

  const std::size_t plain_bytes;
  const tiles::element_format format;

  [[nodiscard]] bool is_compressed() const { return !windows_.empty(); }
  [[nodiscard]] const std::vector<window>& windows() const { return windows_; }
  [[nodiscard]] unsigned block_shift() const { return block_shift_; }
  [[nodiscard]] std::size_t block_bytes() const { return std::size_t{1} << block_shift_; }

  [[nodiscard]] std::vector<block> blocks() const {
    const std::scoped_lock lock(mutex_);
    return blocks_;
  }

  /// One for each window, in pinned memory. The store writes them.
  [[nodiscard]] tiles::window_record* records() const {
    return reinterpret_cast<tiles::window_record*>(records_.get());
  }

  /// Says that the store has succeeded, and gives the blocks that it left unused back to the pool.
  /// A restore that is already enqueued touches none of those.
  void mark_filled() {
    const std::scoped_lock lock(mutex_);
    if (is_filled_) return;
    blocks_.resize(round_up(occupied_bytes(), block_bytes()) / block_bytes());
    is_filled_ = true;
  }

  [[nodiscard]] bool is_filled() const { return is_filled_; }

  // The remaining functions may be called only once the store has succeeded.

  [[nodiscard]] unsigned size_of(std::size_t index) const {
    return tiles::window_bytes(windows_[index].plain_bytes, records()[index].claimed);
  }

  [[nodiscard]] std::size_t stored_bytes() const {
    std::size_t total = is_compressed() ? 0 : plain_bytes;
    for (std::size_t i = 0; i < windows_.size(); ++i) total += size_of(i);
    return total;
  }

  /// `stored_bytes`, and what was reserved for windows that turned out smaller.
  [[nodiscard]] std::size_t occupied_bytes() const {
    std::size_t total = is_compressed() ? 0 : plain_bytes;
    for (std::size_t i = 0; i < windows_.size(); ++i) {
      total += std::max(size_of(i), windows_[i].reserved);
    }
    return total;
  }

  [[nodiscard]] size_history sizes() const {
    size_history found{plain_bytes, std::vector<unsigned>(windows_.size())};
    for (std::size_t i = 0; i < windows_.size(); ++i) found.windows[i] = size_of(i);
    return found;
  }

 private:
  /// Returns the most memory that the windows can take.
  std::size_t lay_out_windows(const size_history& history) {
    const std::size_t step =
        std::clamp(round_up(plain_bytes / tuning::wanted_compressed_windows, tiles::tile_bytes),
                   tuning::min_compressed_window, max_window_tiles * tiles::tile_bytes);
    const bool predicts = history.plain_bytes == plain_bytes && !history.windows.empty();
    std::size_t capacity = 0;
    for (std::size_t at = 0; at < plain_bytes; at += step) {
      const auto bytes = static_cast<unsigned>(std::min(step, plain_bytes - at));
      const unsigned most = tiles::window_bytes(bytes, tiles::padded(bytes, tiles::word_bytes));
      const unsigned last = predicts ? history.windows[windows_.size()] : 0;
      const unsigned reserved =
          std::min(most, tiles::padded(last + last / tuning::compressed_margin_divisor, link_line));
      windows_.push_back({at, bytes, reserved, reserved_bytes_});
      reserved_bytes_ += reserved;
      capacity += most;
    }
    return capacity;
  }

  std::vector<window> windows_;
  std::size_t reserved_bytes_ = 0;
  std::size_t capacity_ = 0;
  unsigned block_shift_ = 0;
  block records_;
  std::atomic<bool> is_filled_{false};
  mutable std::mutex mutex_;  // Guards `blocks_`. It is never held across a CUDA call.
  std::vector<block> blocks_;
};

CUFERRY_DETAIL_END
