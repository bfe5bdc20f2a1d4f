#include "scarcity.hpp"

#include <cuferry/error.hpp>

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "model/model.hpp"

namespace {

std::atomic<resource> scarce{resource::cuda_call};
std::atomic<int> until_failure{0};

bool is_refused(resource wanted) {
  if (wanted != scarce || model::is_running()) return false;
  int left = until_failure;
  while (left > 0 && !until_failure.compare_exchange_weak(left, left - 1)) {
  }
  return left == 1;
}

void* allocate(std::size_t bytes, std::size_t alignment) {
  void* memory = nullptr;
  if (is_refused(resource::allocation) || ::posix_memalign(&memory, alignment, bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

outcome with_failure(resource what, int nth, const std::function<void()>& action) {
  scarce = what;
  until_failure = nth;
  if (what == resource::cuda_call) model::fail_call(nth);
  bool threw = false;
  try {
    action();
  } catch (const cuferry::error&) {
    threw = true;
  }
  const bool hit = until_failure.exchange(0) == 0 ||
                   (what == resource::cuda_call && !model::failed_call().empty());
  model::fail_call(0);
  return {hit, threw};
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*, misc-use-internal-linkage)
void* operator new(std::size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, std::max(sizeof(void*), static_cast<std::size_t>(alignment)));
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

extern "C" {

decltype(::mmap) __real_mmap;
decltype(::pthread_create) __real_pthread_create;

void* __wrap_mmap(void* at, std::size_t bytes, int protection, int flags, int file, off_t offset) {
  if (!is_refused(resource::mapping))
    return __real_mmap(at, bytes, protection, flags, file, offset);
  errno = ENOMEM;
  return MAP_FAILED;
}

int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                          void* argument) {
  if (is_refused(resource::thread)) return EAGAIN;
  return __real_pthread_create(thread, attributes, run, argument);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*, misc-use-internal-linkage)
