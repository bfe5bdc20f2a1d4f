#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/front/status_error.hpp>

#include <functional>

CUFERRY_DETAIL_BEGIN

/// A `config::on_error` as the C API calls it.
struct error_handler {
  static void tell(void* user, cuferry_status status, const char* message) {
    const auto& self = *static_cast<const error_handler*>(user);
    if (self.function) self.function(error_or_spare([&] { return error_of(status, message); }));
  }

  static void release(void* user) { delete static_cast<error_handler*>(user); }

  std::function<void(const error&)> function;
  const error& spare = spare_error();  ///< It is made now, while there is memory.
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
