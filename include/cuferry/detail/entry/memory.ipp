#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/dispatch/submit.hpp>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/os/host_buffer.hpp>
#include <cuferry/detail/pinned/region.hpp>
#include <cuferry/detail/pinned/registration.hpp>

#include <cstddef>
#include <memory>
#include <utility>

CUFERRY_DETAIL_BEGIN

template <>
struct handle_traits<cuferry_host_buffer> {
  using type = host_buffer;
};

template <>
struct handle_traits<cuferry_pinned_buffer> {
  using type = pinned_region;
};

template <>
struct handle_traits<cuferry_pin> {
  using type = std::shared_ptr<const registration>;
};

inline host_buffer make_host_buffer(const char* call, std::size_t bytes, std::size_t alignment) {
  if (alignment != floor_power_of_two(alignment) || alignment > huge_page) {
    reject(call, text("the alignment, %zu, is no power of two of up to 2 MiB", alignment));
  }
  return {bytes, alignment};
}

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

cuferry_status cuferry_host_buffer_create(size_t bytes, size_t alignment,
                                          cuferry_host_buffer** made, void** data) {
  using namespace cuferry::detail;
  const char* const call = "host_array";
  return guarded(call, [&] {
    cleared(call, "made", made);
    cleared(call, "data", data);
    if (bytes > 0) *data = make_handle(*made, make_host_buffer(call, bytes, alignment)).data();
  });
}

cuferry_status cuferry_to_host(const void* src, size_t bytes, size_t alignment,
                               const cuferry_options* options, cuferry_host_buffer** made,
                               void** data) {
  using namespace cuferry::detail;
  if (made != nullptr) *made = nullptr;
  return with_options("to_host", options, [&](const call_options& asked) {
    required(asked.name, "made", made);
    cleared(asked.name, "data", data);
    if (bytes == 0) return;
    validate_side(asked.name, "source", src, bytes);
    if (side_kind(inspect(src, bytes)) != memory_kind::device) {
      reject(asked.name, "the source is in host memory already; use copy");
    }
    host_buffer filled = make_host_buffer(asked.name, bytes, alignment);
    submit_contiguous(asked, {filled.data(), src, bytes});
    *data = make_handle(*made, std::move(filled)).data();
  });
}

void cuferry_host_buffer_release(cuferry_host_buffer* buffer) {
  using namespace cuferry::detail;
  delete held_by(buffer);
}

cuferry_status cuferry_pinned_buffer_create(size_t bytes, int device, cuferry_pinned_buffer** made,
                                            void** data) {
  using namespace cuferry::detail;
  const char* const call = "pinned_buffer";
  return guarded(call, [&] {
    cleared(call, "made", made);
    cleared(call, "data", data);
    if (bytes > 0)
      *data = make_handle(*made, context::of_device(device), bytes, all_of_block).data();
  });
}

void cuferry_pinned_buffer_release(cuferry_pinned_buffer* buffer) {
  using namespace cuferry::detail;
  delete_while_running()(held_by(buffer));
}

cuferry_status cuferry_pin_create(const void* data, size_t bytes, int device, cuferry_pin** made,
                                  int* whole) {
  using namespace cuferry::detail;
  const char* const call = "scoped_pin";
  return guarded(call, [&] {
    cleared(call, "made", made);
    if (whole != nullptr) *whole = 0;
    if (bytes == 0 || process::phase() == process_phase::exiting) return;
    const auto held = registration::cover(call, data, bytes, device);
    const bool is_whole = held || inspect(data, bytes).kind == memory_kind::pinned;
    if (held) make_handle(*made, held);
    if (whole != nullptr) *whole = is_whole ? 1 : 0;
  });
}

void cuferry_pin_release(cuferry_pin* pin) {
  using namespace cuferry::detail;
  delete held_by(pin);
}

CUFERRY_API_END
