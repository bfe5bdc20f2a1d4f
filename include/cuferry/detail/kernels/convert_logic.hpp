#pragma once

// The per-thread work of the kernels that convert.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/cpu/number_formats.hpp>
#include <cuferry/detail/kernels/boxes.hpp>
#include <cuferry/detail/kernels/launch_grid.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>

CUFERRY_DETAIL_BEGIN

/// The conversion kernel's arguments. Of the `count` elements, it converts the first `head` singly,
/// then as many groups as fit, and the rest singly again.
struct kernel_conversion {
  std::byte* dst;
  const std::byte* src;
  std::size_t count;
  std::size_t head;
  launch_grid grid;
  /// If it has a box, the kernel converts that instead. Its elements must be aligned.
  box_list<1> strided{};
};

/// Elements that a thread moves in one access, where they are aligned for that. They are held as
/// words, because unpacking them at the load would make the thread wait for each load in turn.
template <std::size_t Bytes>
struct alignas(Bytes < 16 ? Bytes : 16) element_group {
  std::uint32_t words[Bytes / 4];  // NOLINT(modernize-avoid-c-arrays)
};

template <class Bits, std::size_t Bytes>
CUFERRY_HOST_DEVICE element_group<Bytes> load_elements(const std::byte* from) {
  Bits elements[Bytes / sizeof(Bits)]{};  // NOLINT(modernize-avoid-c-arrays)
  for (std::size_t i = 0; i < Bytes / sizeof(Bits); ++i) {
    elements[i] = reinterpret_cast<const Bits*>(from)[i];
  }
  element_group<Bytes> loaded{};
  std::memcpy(&loaded, elements, Bytes);
  return loaded;
}

/// Converts the `Size` elements of a group, and stores them.
template <class To, class From, std::size_t Size, class Group>
CUFERRY_HOST_DEVICE void store_converted(std::byte* to, const Group& held) {
  bits_t<From> before[Size]{};  // NOLINT(modernize-avoid-c-arrays)
  bits_t<To> after[Size]{};     // NOLINT(modernize-avoid-c-arrays)
  std::memcpy(before, &held, sizeof before);
  for (std::size_t i = 0; i < Size; ++i) after[i] = convert_bits<To, From>(before[i]);
  element_group<sizeof after> converted{};
  std::memcpy(&converted, after, sizeof after);
  if (address_of(to) % alignof(decltype(converted)) == 0) {
    *reinterpret_cast<decltype(converted)*>(to) = converted;
  } else {
    for (std::size_t i = 0; i < Size; ++i) reinterpret_cast<bits_t<To>*>(to)[i] = after[i];
  }
}

/// One thread's share of `count` groups. Many of its loads are in flight at once, to cover the
/// link's latency.
template <class To, class From, std::size_t Size>
CUFERRY_HOST_DEVICE void convert_groups(std::byte* dst, const std::byte* src, std::size_t count,
                                        std::size_t index, std::size_t stride) {
  using group = element_group<Size * sizeof(bits_t<From>)>;
  constexpr std::size_t in_flight = sizeof(group) <= 8 ? 8 : 4;
  constexpr std::size_t dst_bytes = Size * sizeof(bits_t<To>);
  if (address_of(src) % alignof(group) == 0) {
    const auto* const groups = reinterpret_cast<const group*>(src);
    for (; index < count; index += in_flight * stride) {
      group held[in_flight]{};  // NOLINT(modernize-avoid-c-arrays)
      CUFERRY_UNROLL
      for (std::size_t i = 0; i < in_flight; ++i) {
        if (index + i * stride < count) held[i] = groups[index + i * stride];
      }
      CUFERRY_UNROLL
      for (std::size_t i = 0; i < in_flight; ++i) {
        const std::size_t at = index + i * stride;
        if (at < count) store_converted<To, From, Size>(dst + at * dst_bytes, held[i]);
      }
    }
  }
  // This loop handles a source that is not aligned for groups. Only a source on the device can be
  // misaligned, and there latency is short, so the loads need not overlap.
  for (; index < count; index += stride) {
    store_converted<To, From, Size>(
        dst + index * dst_bytes,
        load_elements<bits_t<From>, sizeof(group)>(src + index * sizeof(group)));
  }
}

/// The share of thread `index`.
template <class To, class From>
CUFERRY_HOST_DEVICE void convert_as_thread(const kernel_conversion& work, std::size_t index) {
  constexpr std::size_t dst_size = sizeof(bits_t<To>);
  constexpr std::size_t src_size = sizeof(bits_t<From>);
  constexpr std::size_t size = dst_size < 4 && src_size < 4 ? 8 : 4;

  if (work.strided.size != 0) {
    move_box<bits_t<From>>(work.strided.boxes[0], work.strided.dimensions, index, work.grid.size(),
                           [](bits_t<From> bits) { return convert_bits<To, From>(bits); });
    return;
  }
  // Data from a file can lie at any address. If a side is not aligned for its elements, they are
  // all converted singly, and moved byte by byte.
  const bool aligned = address_of(work.dst) % dst_size == 0 && address_of(work.src) % src_size == 0;
  const std::size_t groups = aligned ? (work.count - work.head) / size : 0;
  const std::size_t stride = work.grid.size();
  convert_groups<To, From, size>(work.dst + work.head * dst_size, work.src + work.head * src_size,
                                 groups, index, stride);
  for (std::size_t single = index; single < work.count - groups * size; single += stride) {
    convert_element<To, From>(work.dst, work.src,
                              single < work.head ? single : single + groups * size);
  }
}

CUFERRY_DETAIL_END
