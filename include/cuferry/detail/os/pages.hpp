#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/failure.hpp>
#include <cuferry/detail/os/threads.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

CUFERRY_DETAIL_BEGIN

inline constexpr std::size_t huge_page = 2 * mib;

inline std::size_t page_size() { return static_cast<std::size_t>(::getpagesize()); }

inline std::byte* page_start(std::byte* pointer) {
  return pointer - address_of(pointer) % page_size();
}

/// Asks for huge pages in the part of a range that whole ones cover.
inline void advise_huge_pages(std::byte* data, std::size_t bytes) {
  const std::size_t skip = round_up(address_of(data), huge_page) - address_of(data);
  if (bytes < skip + huge_page) return;
  ::madvise(data + skip, round_down(bytes - skip, huge_page), MADV_HUGEPAGE);
}

struct unmap {
  std::size_t bytes = 0;
  void operator()(std::byte* data) const { ::munmap(data, bytes); }
};

using mapping = std::unique_ptr<std::byte, unmap>;

/// Maps untouched memory, on huge pages where the system gives them. Its tail stays on small pages,
/// so that it never takes more memory than was asked for.
inline mapping map_pages(std::size_t bytes) {
  const std::size_t length = round_up(std::min<std::size_t>(bytes, PTRDIFF_MAX), page_size());
  void* const block = ::mmap(nullptr, length + huge_page, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) {
    const int cause = errno;
    throw error(cause, std::generic_category(),
                text("cuferry: allocating %zu bytes of host memory", bytes));
  }
  const std::size_t skip = round_up(address_of(block), huge_page) - address_of(block);
  std::byte* const data = static_cast<std::byte*>(block) + skip;
  if (skip != 0) ::munmap(block, skip);
  ::munmap(data + length, huge_page - skip);
  advise_huge_pages(data, length);
  return mapping(data, unmap{length});
}

/// Like `map_pages`, for memory that a device reads or writes. A forked child doesn't get the
/// mapping, because copy-on-write could move this process to new pages while the device goes on
/// using the old ones.
inline mapping map_unshared_pages(std::size_t bytes) {
  mapping pages = map_pages(bytes);
  ::madvise(pages.get(), bytes, MADV_DONTFORK);
  return pages;
}

/// Takes a range's page faults in one system call, and leaves its contents alone. Where the kernel
/// refuses (before Linux 5.14), the first writes take them.
inline void populate(std::byte* data, std::size_t bytes) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  std::byte* const start = page_start(data);
  ::madvise(start, static_cast<std::size_t>(data - start) + bytes, populate_write);
}

/// Whether a file or shared memory backs the page at `data`, which it faults in for writing. False
/// if the system doesn't tell.
inline bool is_file_page(std::byte* data) {
  constexpr int file_bit = 61;
  populate(data, 1);
  std::uint64_t entry = 0;
  const int map = ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (map < 0) return false;
  const auto place = static_cast<off_t>(address_of(data) / page_size() * sizeof entry);
  const bool known = ::pread(map, &entry, sizeof entry, place) > 0;
  ::close(map);
  return known && (entry >> file_bit & 1) != 0;
}

/// Faults in a new mapping on several threads. If `move_thread` is given, each new thread calls it
/// first to move to other CPUs. The calling thread, which has not moved, then touches pages only if
/// no new thread could be started.
CUFERRY_COLD inline void populate_in_parallel(std::byte* data, std::size_t bytes,
                                              const std::function<void()>& move_thread = nullptr) {
  constexpr std::size_t most_threads = 16;
  std::atomic<std::size_t> next{0};
  const auto touch = [&] {
    for (auto at = next.fetch_add(huge_page); at < bytes; at = next.fetch_add(huge_page)) {
      // Writing, unlike `populate`, works on every kernel and takes no process-wide lock.
      const std::size_t end = std::min(bytes, at + huge_page);
      for (; at < end; at += page_size()) data[at] = std::byte{};
    }
  };
  std::size_t threads = std::clamp<std::size_t>(bytes / huge_page, 1, most_threads);
  if (threads > 1) threads = std::min(threads, static_cast<std::size_t>(cpu_budget()));
  thread_group helpers;
  helpers.start(move_thread ? threads : threads - 1, [&] {
    if (move_thread) move_thread();
    touch();
  });
  if (!move_thread || helpers.size() == 0) touch();
}

/// Guesses from a few pages whether writing to a range would take page faults.
inline bool looks_untouched(std::byte* data, std::size_t bytes) {
  const std::size_t samples = std::clamp<std::size_t>(bytes / (8 * mib), 1, 8);
  const std::size_t stride = bytes / samples;
  for (std::size_t i = 0; i < samples; ++i) {
    unsigned char resident = 1;
    ::mincore(page_start(data + i * stride + stride / 2), 1, &resident);
    if ((resident & 1) == 0) return true;
  }
  return false;
}

CUFERRY_DETAIL_END
