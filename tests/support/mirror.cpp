#include "mirror.hpp"

#include <algorithm>
#include <cstring>

#include "pattern.hpp"

namespace support {

mirror::mirror(memory kind, std::size_t bytes, std::uint64_t key)
    : actual(kind, bytes), expected(pattern(key, bytes)) {
  put_pattern(actual.data(), bytes, key);
}

void mirror::expect(std::size_t dst_at, const mirror& src, std::size_t src_at, std::size_t bytes) {
  std::memcpy(expected.data() + dst_at, src.expected.data() + src_at, bytes);
}

std::ptrdiff_t mirror::first_wrong() const {
  const auto seen = contents(actual);
  if (std::memcmp(seen.data(), expected.data(), seen.size()) == 0) return -1;
  return std::mismatch(seen.begin(), seen.end(), expected.begin()).first - seen.begin();
}

}  // namespace support
