#include "memory.hpp"

#include <cuferry/detail/machine/mappings.hpp>

#include <sys/mman.h>

#include <iterator>
#include <stdexcept>

#include "model.hpp"

namespace model {
namespace {

std::byte* map(std::size_t bytes, int protection) {
  void* const pages = ::mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("the model is out of memory");
  ::madvise(pages, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(pages);
}

}  // namespace

void* address_space::allocate(kind type, int device, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  std::byte* const backing = map(bytes, PROT_READ | PROT_WRITE);
  std::byte* const start = type == kind::device ? map(bytes, PROT_NONE) : backing;
  by_start_[start] = {type, device, start, bytes, backing};
  return start;
}

CUresult address_space::add_registration(int device, void* start, std::size_t bytes,
                                         unsigned flags) {
  auto* const first = static_cast<std::byte*>(start);
  const bool read_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
  const std::uintptr_t address = cuferry::detail::address_of(start);
  if (!read_only && cuferry::detail::is_read_only({address, address + bytes}))
    return CUDA_ERROR_INVALID_VALUE;
  if (find(start) != nullptr && find(start)->type == kind::pinned) return CUDA_ERROR_INVALID_VALUE;
  const auto next = by_start_.lower_bound(start);
  if (find(start) != nullptr || (next != by_start_.end() && next->second.start < first + bytes)) {
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  if (registered_bytes() + bytes > settings().pin_limit) return CUDA_ERROR_OUT_OF_MEMORY;
  by_start_[start] = {kind::registered, device, first, bytes, first, read_only};
  return CUDA_SUCCESS;
}

CUresult address_space::remove(void* start) {
  const auto found = by_start_.find(start);
  if (found == by_start_.end()) return CUDA_ERROR_INVALID_VALUE;
  const allocation& gone = found->second;
  if (gone.type != kind::registered) ::munmap(gone.backing, gone.bytes);
  if (gone.type == kind::device) ::munmap(gone.start, gone.bytes);
  by_start_.erase(found);
  return CUDA_SUCCESS;
}

void address_space::remove_all_of(int device) {
  for (auto next = by_start_.begin(); next != by_start_.end();) {
    const allocation& each = (next++)->second;
    if (each.device == device) remove(each.start);
  }
}

const allocation* address_space::find(const void* pointer) const {
  const auto after = by_start_.upper_bound(pointer);
  if (after == by_start_.begin()) return nullptr;
  const allocation& before = std::prev(after)->second;
  return pointer < before.start + before.bytes ? &before : nullptr;
}

std::byte* address_space::resolve(const void* pointer, std::size_t bytes) const {
  auto* const first = static_cast<std::byte*>(const_cast<void*>(pointer));
  const allocation* const known = find(pointer);
  if (known == nullptr) return first;
  const auto offset = static_cast<std::size_t>(first - known->start);
  return bytes <= known->bytes - offset ? known->backing + offset : nullptr;
}

std::size_t address_space::registered_bytes() const {
  std::size_t total = 0;
  for (const auto& [start, each] : by_start_) {
    if (each.type == kind::registered) total += each.bytes;
  }
  return total;
}

}  // namespace model
