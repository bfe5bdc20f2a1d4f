// Built into two shared libraries, with the function's name defined differently for each.

#include <cuferry/cuferry.hpp>

#include <cstdint>

// NOLINTNEXTLINE(misc-use-internal-linkage)
std::uint64_t STAGED_COPIES_AFTER_ONE(void* device) {
  const char byte = 1;
  cuferry::memcpy_async(device, &byte, 1, {}).wait();
  return cuferry::default_engine().stats().staged_copies;
}
