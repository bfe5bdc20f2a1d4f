#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/compressed/storage.hpp>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/entry/pools.ipp>

CUFERRY_DETAIL_BEGIN

template <>
struct handle_traits<cuferry_compressed> {
  using type = compressed_storage;
};

inline compressed_storage& storage_of(const char* call, const cuferry_compressed* buffer) {
  process::refuse_forked_child();
  return required(call, "buffer", held_by(buffer));
}

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

cuferry_status cuferry_compressed_create(cuferry_compressed** made) {
  using namespace cuferry::detail;
  const char* const call = "compressed_buffer";
  return guarded(call, [&] { make_handle(cleared(call, "made", made), default_caching_pool()); });
}

cuferry_status cuferry_compressed_store(cuferry_compressed* buffer, const void* src, size_t bytes,
                                        size_t element_bytes, int is_float,
                                        const cuferry_options* options,
                                        cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("compressed_store", options, started, [&](const call_options& asked) {
    if (element_bytes > tiles::max_width || element_bytes != floor_power_of_two(element_bytes)) {
      reject(asked.name, text("`element_bytes` is %zu, but must be 1, 2, 4 or 8", element_bytes));
    }
    return storage_of(asked.name, buffer)
        .store(asked, src, bytes, {static_cast<unsigned>(element_bytes), is_float != 0});
  });
}

cuferry_status cuferry_compressed_restore(cuferry_compressed* buffer, void* dst, size_t bytes,
                                          const cuferry_options* options,
                                          cuferry_transfer** started) {
  using namespace cuferry::detail;
  return start_transfer("compressed_restore", options, started, [&](const call_options& asked) {
    return storage_of(asked.name, buffer).restore(asked, dst, bytes);
  });
}

size_t cuferry_compressed_size(const cuferry_compressed* buffer) {
  using namespace cuferry::detail;
  return buffer != nullptr ? held_by(buffer)->plain_bytes() : 0;
}

cuferry_status cuferry_compressed_stored_bytes(cuferry_compressed* buffer, size_t* bytes) {
  using namespace cuferry::detail;
  const char* const call = "compressed_buffer::stored_bytes";
  return guarded(call, [&] {
    size_t& result = required(call, "bytes", bytes);
    result = storage_of(call, buffer).stored_bytes();
  });
}

void cuferry_compressed_release(cuferry_compressed* buffer) {
  using namespace cuferry::detail;
  const live_ptr<compressed_storage> last(held_by(buffer));
}

CUFERRY_API_END
