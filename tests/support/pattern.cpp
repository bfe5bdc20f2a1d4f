#include "pattern.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <thread>

namespace support {
namespace {

constexpr std::size_t word = sizeof(std::uint64_t);

std::uint64_t word_at(std::uint64_t key, std::size_t offset) {
  const std::uint64_t mixed = (offset + 1 + (key << 40)) * 0x9e3779b97f4a7c15;
  return mixed ^ (mixed >> 29);
}

/// Whether `visit(begin, end)` holds for every part of a range. Large ranges use several threads.
template <class Visit>
bool all_parts(std::size_t bytes, const Visit& visit) {
  const std::size_t part =
      std::max(64_MiB, bytes / std::max(1U, std::thread::hardware_concurrency()) / word * word);
  std::vector<std::future<bool>> others;
  for (std::size_t begin = part; begin < bytes; begin += part) {
    others.push_back(std::async(std::launch::async, visit, begin, std::min(bytes, begin + part)));
  }
  return visit(0, std::min(bytes, part)) &&
         std::all_of(others.begin(), others.end(), [](auto& other) { return other.get(); });
}

}  // namespace

void fill_pattern(void* data, std::size_t bytes, std::uint64_t key) {
  all_parts(bytes, [=](std::size_t at, std::size_t end) {
    auto* const out = static_cast<std::byte*>(data);
    for (; at + word <= end; at += word) {
      const std::uint64_t value = word_at(key, at);
      std::memcpy(out + at, &value, word);
    }
    const std::uint64_t tail = word_at(key, at);
    if (at < end) std::memcpy(out + at, &tail, end - at);
    return true;
  });
}

bool holds_pattern(const void* data, std::size_t bytes, std::uint64_t key) {
  return all_parts(bytes, [=](std::size_t at, std::size_t end) {
    const auto* const in = static_cast<const std::byte*>(data);
    for (; at + word <= end; at += word) {
      std::uint64_t value = 0;
      std::memcpy(&value, in + at, word);
      if (value != word_at(key, at)) return false;
    }
    const std::uint64_t tail = word_at(key, at);
    return at == end || std::memcmp(in + at, &tail, end - at) == 0;
  });
}

std::vector<std::byte> pattern(std::uint64_t key, std::size_t bytes) {
  std::vector<std::byte> data(bytes);
  fill_pattern(data, key);
  return data;
}

}  // namespace support
