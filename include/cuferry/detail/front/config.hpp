#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/front/status_error.hpp>

#include <functional>
#include <new>
#include <system_error>

CUFERRY_DETAIL_BEGIN

/// A `config::on_error` as the C API calls it.
struct error_handler {
  static void tell(void* user, cuferry_status status, const char* message) {
    const auto& self = *static_cast<const error_handler*>(user);
    if (self.function) self.function(self.describe(status, message));
  }

  static void release(void* user) { delete static_cast<error_handler*>(user); }

  [[nodiscard]] error describe(cuferry_status status, const char* message) const {
    try {
      return error_of(status, message);
    } catch (const std::bad_alloc&) {
      return spare;
    }
  }

  std::function<void(const error&)> function;
  error spare{std::make_error_code(std::errc::not_enough_memory),
              "cuferry: a transfer failed, and there was no memory to tell why"};
};

/// The result owns a copy of the handler, which the C function that gets it takes over.
inline cuferry_config to_c(const char* call, const config& settings) {
  cuferry_config result{};
  result.size = sizeof result;
  result.device = settings.device;
  result.staging_bytes = settings.staging_bytes;
  result.stream_staging_bytes = settings.stream_staging_bytes;
  result.file_buffer_bytes = settings.file_buffer_bytes;
  result.workers = settings.workers;
  result.copy_engines = settings.copy_engines;
  result.low_latency = settings.low_latency ? 1 : 0;
  if (settings.on_error.target<print_error>() != nullptr) return result;
  result.user = with_errors_only(call, [&] { return new error_handler{settings.on_error}; });
  result.on_error = error_handler::tell;
  result.release_user = error_handler::release;
  return result;
}

CUFERRY_DETAIL_END
