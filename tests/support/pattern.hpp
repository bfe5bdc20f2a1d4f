#pragma once

// Test data in which every 64-bit word depends on its offset, so that swapped chunks and offsets
// that wrap at 4 GiB show.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace support {

constexpr std::size_t operator""_KiB(unsigned long long n) { return n << 10; }
constexpr std::size_t operator""_MiB(unsigned long long n) { return n << 20; }
constexpr std::size_t operator""_GiB(unsigned long long n) { return n << 30; }

/// Writes pattern `key` to `data`.
void fill_pattern(void* data, std::size_t bytes, std::uint64_t key);

bool holds_pattern(const void* data, std::size_t bytes, std::uint64_t key);

template <class Range>
void fill_pattern(Range& range, std::uint64_t key) {
  fill_pattern(range.data(), range.size(), key);
}

template <class Range>
bool holds_pattern(const Range& range, std::uint64_t key) {
  return holds_pattern(range.data(), range.size(), key);
}

std::vector<std::byte> pattern(std::uint64_t key, std::size_t bytes);

}  // namespace support
