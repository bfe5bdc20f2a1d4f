#pragma once

// The per-thread work of the kernels that convert.

#include <cuferry/core/arithmetic.hpp>
#include <cuferry/core/numbers.hpp>
#include <cuferry/detail/kernels/launch_shape.hpp>

#include <cstddef>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Converts `head` single elements, then groups of them, then single ones again.
struct kernel_conversion {
  std::byte* dst;
  const std::byte* src;
  std::size_t count;
  std::size_t head;
  launch_shape shape;
};

/// Elements that a thread moves in one access, where they are aligned for it.
template <class Bits, std::size_t Count>
struct alignas(sizeof(Bits) * Count < 16 ? sizeof(Bits) * Count : 16) group {
  Bits elements[Count];  // NOLINT(modernize-avoid-c-arrays)
};

template <class Bits, std::size_t Count>
CUFERRY_HOST_DEVICE group<Bits, Count> load_group(const std::byte* from) {
  group<Bits, Count> loaded{};
  if (address_of(from) % alignof(group<Bits, Count>) == 0) {
    loaded = *reinterpret_cast<const group<Bits, Count>*>(from);
  } else {
    for (std::size_t i = 0; i < Count; ++i) {
      loaded.elements[i] = reinterpret_cast<const Bits*>(from)[i];
    }
  }
  return loaded;
}

template <class Bits, std::size_t Count>
CUFERRY_HOST_DEVICE void store_group(std::byte* to, const group<Bits, Count>& stored) {
  if (address_of(to) % alignof(group<Bits, Count>) == 0) {
    *reinterpret_cast<group<Bits, Count>*>(to) = stored;
  } else {
    for (std::size_t i = 0; i < Count; ++i) reinterpret_cast<Bits*>(to)[i] = stored.elements[i];
  }
}

/// The share of thread `index`.
template <class To, class From>
CUFERRY_HOST_DEVICE void convert_as_thread(const kernel_conversion& work, std::size_t index) {
  using to = bits_t<To>;
  using from = bits_t<From>;
  constexpr std::size_t wider = sizeof(to) > sizeof(from) ? sizeof(to) : sizeof(from);
  constexpr std::size_t size = wider < 4 ? 16 / wider : 4;
  constexpr std::size_t in_flight = 4;

  // Data out of a file can lie at any address. It then goes singly, and byte by byte.
  const bool aligned =
      address_of(work.dst) % sizeof(to) == 0 && address_of(work.src) % sizeof(from) == 0;
  const std::size_t groups = aligned ? (work.count - work.head) / size : 0;
  const std::size_t stride = work.shape.size();
  for (std::size_t start = index; start < groups; start += in_flight * stride) {
    group<from, size> held[in_flight]{};  // NOLINT(modernize-avoid-c-arrays)
    for (std::size_t i = 0, at = start; i < in_flight; ++i, at += stride) {
      if (at >= groups) continue;
      held[i] = load_group<from, size>(work.src + (work.head + at * size) * sizeof(from));
    }
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (std::size_t i = 0; i < in_flight; ++i) {
      const std::size_t at = start + i * stride;
      if (at >= groups) continue;
      group<to, size> converted{};
      for (std::size_t e = 0; e < size; ++e) {
        converted.elements[e] = convert_bits<To, From>(held[i].elements[e]);
      }
      store_group(work.dst + (work.head + at * size) * sizeof(to), converted);
    }
  }
  for (std::size_t single = index; single < work.count - groups * size; single += stride) {
    convert_element<To, From>(work.dst, work.src,
                              single < work.head ? single : single + groups * size);
  }
}

}  // namespace detail
CUFERRY_NAMESPACE_END
