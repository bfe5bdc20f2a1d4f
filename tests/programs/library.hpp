#pragma once

#include <cuferry/transfer.hpp>

#include <cstdint>
#include <system_error>

/// What each of several shared libraries offers. They are built from one source.
struct __attribute__((visibility("default"))) library {
  std::uint64_t (*copies_after_one)(void* device);
  void (*start_save)(cuferry::transfer& started, int descriptor, const void* device);
  void (*detach_upload)(void* device, const void* byte);
  void (*wait_for)(cuferry::transfer& started);
  const std::error_category& (*cuda_category)();
};

extern "C" {
// Two are header-only and export their inline functions. Two have the compiled mode and hidden
// visibility.
__attribute__((visibility("default"))) extern const library first_library, second_library,
    first_hidden_library, second_hidden_library;
}
