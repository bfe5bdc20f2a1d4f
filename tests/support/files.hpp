#pragma once

// Files, made and checked without cuferry.

#include <cstddef>
#include <filesystem>
#include <vector>

namespace support {

/// A new directory, which goes away with all that it holds.
class scratch_directory {
 public:
  explicit scratch_directory(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  scratch_directory(const scratch_directory&) = delete;
  scratch_directory& operator=(const scratch_directory&) = delete;
  ~scratch_directory();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  [[nodiscard]] std::size_t file_count() const;

 private:
  std::filesystem::path path_;
};

class opened {
 public:
  opened(const std::filesystem::path& file, int flags);
  opened(const opened&) = delete;
  opened& operator=(const opened&) = delete;
  ~opened();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

void put_file(const std::filesystem::path& file, const std::vector<std::byte>& bytes);
std::vector<std::byte> file_contents(const std::filesystem::path& file);

/// Has the page cache forget a file.
void evict(const std::filesystem::path& file);

}  // namespace support
