#pragma once

// The geometry of a list of pieces.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/detail/routing/route.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// What can move a side's bytes: only a whole copy by the driver, also DMA in parts on the call's
/// stream, or also a kernel on that stream.
enum class reach { driver, dma, kernel };

struct side_class {
  memory_kind kind;
  reach by;
};

/// What the pieces of one shape have in common. As one number, it is quick to compare.
class piece_class {
 public:
  piece_class() = default;

  piece_class(side_class to, side_class from)
      : bits_(static_cast<unsigned>(kind_beside(from.kind, to.kind)) |
              static_cast<unsigned>(kind_beside(to.kind, from.kind)) << 2 |
              static_cast<unsigned>(std::min(to.by, from.by)) << 4) {}

  [[nodiscard]] piece_class of_size(std::size_t bytes) const {
    piece_class sized = *this;
    sized.bits_ |= bytes >= tuning::large_piece ? large_bit : 0;
    return sized;
  }

  [[nodiscard]] memory_kind dst() const { return static_cast<memory_kind>(bits_ & 3); }
  [[nodiscard]] memory_kind src() const { return static_cast<memory_kind>(bits_ >> 2 & 3); }
  [[nodiscard]] reach by() const { return static_cast<reach>(bits_ >> 4 & 3); }
  [[nodiscard]] bool large() const { return (bits_ & large_bit) != 0; }
  [[nodiscard]] bool has(memory_kind kind) const { return dst() == kind || src() == kind; }

  bool operator==(piece_class other) const { return bits_ == other.bits_; }

 private:
  static constexpr unsigned large_bit = 1U << 6;

  unsigned bits_ = 0;
};

inline bool continues(const byte_copy& first, const byte_copy& second) {
  return address_of(first.dst) + first.bytes == address_of(second.dst) &&
         address_of(first.src) + first.bytes == address_of(second.src);
}

/// Assigns member by member, for speed. Compilers copy a whole struct by way of the stack, with
/// loads that are wider than the stores which put it there. Such loads stall, and the stalls would
/// take most of the time of planning a batch.
inline void assign(byte_copy& to, const byte_copy& from) {
  to.dst = from.dst;
  to.src = from.src;
  to.bytes = from.bytes;
}

/// Pieces of one class, each with its offset on the *wire*, the run of bytes as which they travel.
/// The calling thread builds the list; after that it is constant, and the workers read it too.
class piece_list {
 public:
  /// The device sees the pinned side of every piece, if there is one, `alias_shift` bytes further
  /// on than the host does.
  explicit piece_list(piece_class of, std::uintptr_t alias_shift = 0)
      : category_(of),
        alias_shift_(alias_shift),
        staged_(of.has(memory_kind::pageable) && of.has(memory_kind::device)) {}

  void reserve(std::size_t count) { pieces_.reserve(count); }

  /// Appends a piece. `allocation_start` is the start of the device allocation or mapping that
  /// holds the piece, or zero if that is unknown.
  ///
  /// On the wire, a staged piece gets the alignment of its device side. So two pieces that are
  /// neighbours on the device are neighbours on the wire too, and move as one. One DMA must not
  /// span two mappings, so neighbours in different mappings get a gap between them on the wire.
  void add(const byte_copy& piece, std::uintptr_t allocation_start = 0) {
    const std::uintptr_t device =
        address_of(category_.dst() == memory_kind::device ? piece.dst : piece.src);
    const std::size_t alignment = category_.large() ? tuning::dma_alignment : 16;
    const bool adjoins = staged_ && device == device_end_;
    const bool joins = adjoins && allocation_start != 0 && allocation_start == allocation_start_;
    std::size_t offset = wire_bytes_ + (staged_ ? (device - wire_bytes_) & (alignment - 1) : 0);
    if (adjoins && !joins) offset += alignment;
    runs_ += joins ? 0 : 1;
    allocation_start_ = allocation_start;
    device_end_ = device + piece.bytes;
    dst_span_.start = std::min(dst_span_.start, address_of(piece.dst));
    dst_span_.end = std::max(dst_span_.end, address_of(piece.dst) + piece.bytes);
    bytes_ += piece.bytes;
    wire_bytes_ = offset + piece.bytes;
    placed& added = pieces_.emplace_back();
    assign(added.copy, piece);
    added.offset = offset;
  }

  [[nodiscard]] piece_class category() const { return category_; }
  [[nodiscard]] std::uintptr_t alias_shift() const { return alias_shift_; }
  [[nodiscard]] std::size_t size() const { return pieces_.size(); }
  [[nodiscard]] const byte_copy& operator[](std::size_t i) const { return pieces_[i].copy; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t wire_bytes() const { return wire_bytes_; }
  [[nodiscard]] address_range dst_span() const { return dst_span_; }

  /// About how many parts the device stage has to move.
  [[nodiscard]] std::size_t runs() const { return runs_; }

  /// Calls `visit(part, at, next)` with the part of each piece that lies in the `bytes` from
  /// `offset` on the wire. The part starts `at` bytes after `offset`. `next` points to the next
  /// piece, or is null after the last.
  template <class Visit>
  void for_each_part(std::size_t offset, std::size_t bytes, const Visit& visit) const {
    auto each = std::partition_point(pieces_.begin(), pieces_.end(), [&](const placed& piece) {
      return piece.offset + piece.copy.bytes <= offset;
    });
    for (const std::size_t end = offset + bytes; each != pieces_.end() && each->offset < end;) {
      const auto& [piece, start] = *each++;
      const std::size_t skip = std::max(start, offset) - start;
      visit(
          byte_copy{piece.dst + skip, piece.src + skip, std::min(piece.bytes, end - start) - skip},
          start + skip - offset, each != pieces_.end() ? &each->copy : nullptr);
    }
  }

 private:
  struct placed {
    byte_copy copy;
    std::size_t offset;
  };

  piece_class category_;
  std::uintptr_t alias_shift_;
  bool staged_;
  std::vector<placed> pieces_;
  std::size_t bytes_ = 0;
  std::size_t wire_bytes_ = 0;
  std::size_t runs_ = 0;
  // Where the last piece ends on the device, and where its allocation starts.
  std::uintptr_t device_end_ = 0;
  std::uintptr_t allocation_start_ = 0;
  address_range dst_span_{UINTPTR_MAX, 0};
};

/// The most that one of `warps` should copy at a time, so that `bytes` keep them all busy.
inline std::size_t warp_piece(std::size_t bytes, std::size_t warps) {
  return std::clamp(floor_power_of_two(bytes / warps), tuning::min_warp_piece,
                    tuning::max_warp_piece);
}

CUFERRY_DETAIL_END
