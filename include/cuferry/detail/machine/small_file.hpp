#pragma once

// Reads the text files of /proc and /sys.

#include <cuferry/detail/common/macros.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

CUFERRY_DETAIL_BEGIN

/// Empty if the file is missing. It stops once it has `enough` bytes.
CUFERRY_COLD inline std::string read_text(const std::string& path, std::size_t enough = SIZE_MAX) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"),
                                                             std::fclose);
  std::string contents;
  std::array<char, 4096> block;
  while (file && contents.size() < enough && std::feof(file.get()) == 0 &&
         std::ferror(file.get()) == 0) {
    contents.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  return contents;
}

/// The number that a file starts with. -1 if there is none.
CUFERRY_COLD inline long long read_number(const std::string& path) {
  const std::string contents = read_text(path);
  char* end = nullptr;
  const long long value = std::strtoll(contents.c_str(), &end, 10);
  return end != contents.c_str() ? value : -1;
}

/// Calls `use(line)` for each line of a file, as a C string that it may change. It stops after
/// about `enough` bytes.
template <class Use>
void for_each_line(const std::string& path, const Use& use, std::size_t enough = SIZE_MAX) {
  std::string contents = read_text(path, enough);
  for (std::size_t at = 0, end = 0; (end = contents.find('\n', at)) != std::string::npos;
       at = end + 1) {
    contents[end] = '\0';
    use(&contents[at]);
  }
}

CUFERRY_DETAIL_END
