#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/machine/memory_budget.hpp>
#include <cuferry/detail/pinned/caching_pool.hpp>
#include <cuferry/detail/pinned/lease_pool.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>

CUFERRY_DETAIL_BEGIN

struct held_lease {
  std::shared_ptr<lease_pool> pool;
  lease_pool::lease lease;  ///< After its pool, so that it goes first.
};

template <>
struct handle_traits<cuferry_pinned_pool> {
  using type = std::shared_ptr<caching_pool>;
};

template <>
struct handle_traits<cuferry_staging_pool> {
  using type = std::shared_ptr<lease_pool>;
};

template <>
struct handle_traits<cuferry_lease> {
  using type = held_lease;
};

/// It is never destroyed, because static containers may still free into it.
inline caching_pool& default_caching_pool() {
  static auto* const pool = new caching_pool(default_pool_capacity(), CUFERRY_CURRENT_DEVICE);
  return *pool;
}

template <class Handle>
auto& pool_of(const char* call, const Handle* pool) {
  return *required(call, "pool", held_by(pool));
}

inline cuferry_status acquire_lease(const char* call, const cuferry_staging_pool* pool,
                                    std::size_t bytes, bool waits, cuferry_lease** made,
                                    void** data) {
  return guarded(call, [&] {
    cleared(call, "made", made);
    cleared(call, "data", data);
    process::refuse_forked_child();
    lease_pool& lender = pool_of(call, pool);
    if (bytes == 0 || bytes > lender.max_lease()) {
      reject(call,
             text("asked for %zu bytes, but a lease holds 1 to %zu", bytes, lender.max_lease()));
    }
    held_lease held{*held_by(pool), waits ? lender.acquire(bytes) : lender.try_acquire(bytes)};
    if (held.lease) *data = make_handle(*made, std::move(held)).lease.data();
  });
}

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

cuferry_status cuferry_pinned_pool_create(size_t capacity, int device, cuferry_pinned_pool** made) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool";
  return guarded(call, [&] {
    cuferry_pinned_pool*& handle = cleared(call, "made", made);
    make_handle(handle, share_while_running(new caching_pool(capacity, device)));
  });
}

cuferry_status cuferry_pinned_pool_default(cuferry_pinned_pool** made) {
  using namespace cuferry::detail;
  const char* const call = "default_pinned_pool";
  return guarded(call, [&] {
    cuferry_pinned_pool*& handle = cleared(call, "made", made);
    // The pool is never destroyed, so its handles point to it without owning it.
    make_handle(handle, std::shared_ptr<void>(), &default_caching_pool());
  });
}

cuferry_status cuferry_pinned_pool_allocate(const cuferry_pinned_pool* pool, size_t bytes,
                                            size_t alignment, void** data) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool::allocate";
  return guarded(call, [&] {
    void*& result = cleared(call, "data", data);
    result = pool_of(call, pool).allocate(call, bytes, alignment, nullptr);
  });
}

cuferry_status cuferry_pinned_pool_allocate_async(const cuferry_pinned_pool* pool, size_t bytes,
                                                  cudaStream_t stream, void** data) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool::allocate_async";
  return guarded(call, [&] {
    void*& result = cleared(call, "data", data);
    result = pool_of(call, pool)
                 .allocate(call, bytes, caching_pool::default_alignment, stream_or_legacy(stream));
  });
}

cuferry_status cuferry_pinned_pool_free(const cuferry_pinned_pool* pool, void* data) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool::deallocate";
  return guarded(call, [&] { pool_of(call, pool).free_now(call, data); });
}

cuferry_status cuferry_pinned_pool_free_async(const cuferry_pinned_pool* pool, void* data,
                                              cudaStream_t stream) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool::deallocate_async";
  return guarded(call,
                 [&] { pool_of(call, pool).free_after(call, data, stream_or_legacy(stream)); });
}

cuferry_status cuferry_pinned_pool_free_after_all(const cuferry_pinned_pool* pool, void* data) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool::deallocate_async";
  return guarded(call, [&] { pool_of(call, pool).free_after(call, data, nullptr); });
}

cuferry_status cuferry_pinned_pool_trim(const cuferry_pinned_pool* pool, size_t keep,
                                        size_t* unpinned) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool::trim";
  return guarded(call, [&] {
    const size_t bytes = pool_of(call, pool).trim(keep);
    if (unpinned != nullptr) *unpinned = bytes;
  });
}

cuferry_status cuferry_pinned_pool_usage(const cuferry_pinned_pool* pool,
                                         cuferry_pool_usage* result, size_t result_size) {
  using namespace cuferry::detail;
  const char* const call = "pinned_pool::usage";
  return guarded(call, [&] {
    const caching_pool& used = pool_of(call, pool);
    fill_struct(call, result, result_size,
                {used.capacity(), used.pinned(), used.allocated(), used.capacity(), 0});
  });
}

void cuferry_pinned_pool_release(cuferry_pinned_pool* pool) {
  using namespace cuferry::detail;
  delete held_by(pool);
}

cuferry_status cuferry_staging_pool_create(size_t capacity, size_t block_bytes, int device,
                                           cuferry_staging_pool** made) {
  using namespace cuferry::detail;
  const char* const call = "staging_pool";
  return guarded(call, [&] {
    cuferry_staging_pool*& handle = cleared(call, "made", made);
    const context owner = context::of_device(device);
    if (std::min(capacity, block_bytes) < lease_pool::alignment) {
      reject(call, "the capacity and the block size must be at least 4096");
    }
    make_handle(handle, share_while_running(
                            new lease_pool(capacity, block_bytes, owner, device, all_of_block)));
  });
}

cuferry_status cuferry_staging_pool_acquire(const cuferry_staging_pool* pool, size_t bytes,
                                            cuferry_lease** made, void** data) {
  using namespace cuferry::detail;
  return acquire_lease("staging_pool::acquire", pool, bytes, true, made, data);
}

cuferry_status cuferry_staging_pool_try_acquire(const cuferry_staging_pool* pool, size_t bytes,
                                                cuferry_lease** made, void** data) {
  using namespace cuferry::detail;
  return acquire_lease("staging_pool::try_acquire", pool, bytes, false, made, data);
}

cuferry_status cuferry_staging_pool_reserve(const cuferry_staging_pool* pool) {
  using namespace cuferry::detail;
  const char* const call = "staging_pool::reserve";
  return guarded(call, [&] {
    process::refuse_forked_child();
    pool_of(call, pool).reserve();
  });
}

cuferry_status cuferry_staging_pool_usage(const cuferry_staging_pool* pool,
                                          cuferry_pool_usage* result, size_t result_size) {
  using namespace cuferry::detail;
  const char* const call = "staging_pool::usage";
  return guarded(call, [&] {
    const lease_pool& used = pool_of(call, pool);
    fill_struct(
        call, result, result_size,
        {used.capacity(), used.pinned(), used.leased(), used.max_lease(), used.refused() ? 1 : 0});
  });
}

void cuferry_staging_pool_release(cuferry_staging_pool* pool) {
  using namespace cuferry::detail;
  delete held_by(pool);
}

void cuferry_lease_release(cuferry_lease* lease) {
  using namespace cuferry::detail;
  // A forked child may have inherited the pool's lock as held.
  if (process::phase() != process_phase::forked) delete held_by(lease);
}

CUFERRY_API_END
