#pragma once

#include <cuferry/core/version.hpp>

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Asks that untouched pages come from `node`. Memory from elsewhere is only slower, so an unknown
/// node and a refusal are both ignored.
inline void prefer_numa_node(void* pages, std::size_t bytes, int node) {
  constexpr long preferred_policy = 1;  // MPOL_PREFERRED, whose header clashes with libnuma's.
  constexpr std::size_t word_bits = 64;
  std::array<unsigned long, 16> mask{};
  const auto bit = static_cast<std::size_t>(node);
  if (node < 0 || bit >= mask.size() * word_bits) return;
  mask[bit / word_bits] = 1UL << bit % word_bits;
  ::syscall(SYS_mbind, pages, bytes, preferred_policy, mask.data(), mask.size() * word_bits + 1,
            0L);
}

}  // namespace detail
CUFERRY_NAMESPACE_END
