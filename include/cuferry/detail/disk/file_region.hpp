#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// A set of offsets in a file.
class file_ranges {
 public:
  /// Ranges must be added in the order of their starts. They may overlap.
  void add(std::uint64_t start, std::uint64_t end) {
    if (ranges_.empty() || start > ranges_.back().end) {
      ranges_.push_back({start, end});
    } else {
      ranges_.back().end = std::max(ranges_.back().end, end);
    }
  }

  [[nodiscard]] bool overlaps(const file_ranges& other) const {
    return std::any_of(other.ranges_.begin(), other.ranges_.end(), [&](const range& each) {
      const range* const found = first_ending_after(each.start);
      return found != nullptr && found->start < each.end;
    });
  }

  [[nodiscard]] bool covers(const file_ranges& other) const {
    return std::all_of(other.ranges_.begin(), other.ranges_.end(), [&](const range& each) {
      const range* const found = first_ending_after(each.start);
      return found != nullptr && found->start <= each.start && each.end <= found->end;
    });
  }

 private:
  struct range {
    std::uint64_t start;
    std::uint64_t end;
  };

  [[nodiscard]] const range* first_ending_after(std::uint64_t offset) const {
    const auto found = std::partition_point(ranges_.begin(), ranges_.end(),
                                            [&](const range& each) { return each.end <= offset; });
    return found != ranges_.end() ? &*found : nullptr;
  }

  std::vector<range> ranges_;  // In order, with gaps between them.
};

/// What a file call touches: some bytes of a file, or a name in a directory. It is the same for all
/// the paths and descriptors that lead there.
class file_region {
 public:
  file_region(const struct stat& file, file_ranges bytes)
      : device_(file.st_dev), inode_(file.st_ino), bytes_(std::move(bytes)) {}

  /// `name` is not empty. No file need have that name yet.
  file_region(const struct stat& directory, std::string name)
      : device_(directory.st_dev), inode_(directory.st_ino), name_(std::move(name)) {}

  [[nodiscard]] bool is_name() const { return !name_.empty(); }

  [[nodiscard]] bool overlaps(const file_region& other) const {
    return is_same_place(other) && (is_name() || bytes_.overlaps(other.bytes_));
  }

  [[nodiscard]] bool covers(const file_region& other) const {
    return is_same_place(other) && bytes_.covers(other.bytes_);
  }

 private:
  [[nodiscard]] bool is_same_place(const file_region& other) const {
    return device_ == other.device_ && inode_ == other.inode_ && name_ == other.name_;
  }

  dev_t device_;
  ino_t inode_;
  std::string name_;
  file_ranges bytes_;
};

CUFERRY_DETAIL_END
