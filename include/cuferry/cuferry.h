#pragma once

// The C API, in C99. The C++ API is a thin layer over these functions, and its headers explain each
// namesake's contract in full.
//
// Every function is thread-safe, except that one transfer or plan is for one thread at a time. No
// exception leaves any of them. A function that fails sets the handles that it would have given to
// null. One that fills a struct takes that struct's `sizeof`, so that the struct can grow.

#include <cuferry/types.h>

// clang-format off
#ifndef __cplusplus
#define CUFERRY_API_BEGIN
#define CUFERRY_API_END
#elif defined(CUFERRY_SEPARATE_COMPILATION)
#define CUFERRY_API_BEGIN extern "C" {
#define CUFERRY_API_END }
#elif !defined(__cpp_exceptions) && !defined(__CUDACC__)
#error "cuferry: without exceptions, link cuferry::compiled or cuferry::shared"
#else
// Header-only. The namespace puts the version into each symbol, which C linkage would not. It also
// keeps the program's global names from clashing with those that the definitions use.
#include <cuferry/detail/common/macros.hpp>
#define CUFERRY_HEADER_ONLY
#define CUFERRY_API inline __attribute__((visibility("hidden")))
#define CUFERRY_API_BEGIN CUFERRY_NAMESPACE_BEGIN namespace c_api {
#define CUFERRY_API_END } CUFERRY_NAMESPACE_END using namespace cuferry::c_api;
#endif
// clang-format on

#ifndef CUFERRY_API
#define CUFERRY_API __attribute__((visibility("default")))
#endif

CUFERRY_API_BEGIN

// NOLINTBEGIN(modernize-redundant-void-arg): this is C

/// The message of the calling thread's last failure, until its next one. Empty if there was none.
CUFERRY_API const char* cuferry_last_error(void);

/// The `CUFERRY_VERSION` with which the library was built.
CUFERRY_API int cuferry_version(void);

// NOLINTEND(modernize-redundant-void-arg)

// Copies.

/// Copies `bytes` after earlier work on the stream, and returns when they have arrived. Either side
/// may be pageable, pinned, device or managed memory.
CUFERRY_API cuferry_status cuferry_memcpy(void* dst, const void* src, size_t bytes,
                                          cudaStream_t stream);

/// `cuferry_memcpy` with options, which may be null for the defaults.
///
/// Here and below, a null `started` makes the call a blocking one. Otherwise the copy runs in
/// stream order, and `*started` becomes its transfer, or null if there is nothing to wait for. Both
/// buffers must stay alive and untouched until the transfer has ended.
CUFERRY_API cuferry_status cuferry_copy(void* dst, const void* src, size_t bytes,
                                        const cuferry_options* options, cuferry_transfer** started);

/// Copies each of `count` pieces, in no particular order. `kind` is `cudaMemcpyDefault`, or holds
/// for all of them. The list itself is free again on return.
CUFERRY_API cuferry_status cuferry_copy_batch(const cuferry_segment* pieces, size_t count,
                                              enum cudaMemcpyKind kind,
                                              const cuferry_options* options,
                                              cuferry_transfer** started);

/// Copies `height` rows of `width` bytes, which start a pitch apart.
CUFERRY_API cuferry_status cuferry_copy_2d(void* dst, size_t dst_pitch, const void* src,
                                           size_t src_pitch, size_t width, size_t height,
                                           const cuferry_options* options,
                                           cuferry_transfer** started);

/// Copies elements of `element_bytes` along `rank` dimensions, which may come in any order. `dst`
/// and `src` point to the elements whose indices are all zero.
CUFERRY_API cuferry_status cuferry_copy_strided(void* dst, const void* src, size_t element_bytes,
                                                const cuferry_dimension* dimensions, size_t rank,
                                                const cuferry_options* options,
                                                cuferry_transfer** started);

/// Copies `count` rows of `row_bytes`, which indices may pick on either side. Indices on the host
/// are free again on return. Those on the device are read in stream order, for which the call may
/// have to wait: see `cuferry::rows`.
CUFERRY_API cuferry_status cuferry_copy_rows(const cuferry_rows* dst, const cuferry_rows* src,
                                             size_t count, size_t row_bytes,
                                             const cuferry_options* options,
                                             cuferry_transfer** started);

/// Copies `count` numbers, and converts them to `dst_type` on the way. A program that doesn't link
/// `cuferry::shared` must include <cuferry/src.cuh> in one .cu file for this.
CUFERRY_API cuferry_status cuferry_convert(void* dst, int dst_type, const void* src, int src_type,
                                           size_t count, const cuferry_options* options,
                                           cuferry_transfer** started);

/// `cuferry_convert` for numbers that lie as in `cuferry_copy_strided`. The stretches of memory
/// that the two sides span must not overlap.
CUFERRY_API cuferry_status cuferry_convert_strided(void* dst, int dst_type, const void* src,
                                                   int src_type,
                                                   const cuferry_dimension* dimensions, size_t rank,
                                                   const cuferry_options* options,
                                                   cuferry_transfer** started);

/// Copies device or managed memory into a new host buffer, as `cuferry_host_buffer_create` makes.
CUFERRY_API cuferry_status cuferry_to_host(const void* src, size_t bytes, size_t alignment,
                                           const cuferry_options* options,
                                           cuferry_host_buffer** made, void** data);

/// Calls `allocate` while the stream's device is current, and copies into the memory that it gives.
/// If that is null, the status is `-ENOMEM`. Zero bytes is a no-op.
CUFERRY_API cuferry_status cuferry_to_device(const void* src, size_t bytes,
                                             void* (*allocate)(void* user, size_t bytes),
                                             void* user, const cuferry_options* options);

/// Tells how a blocking `cuferry_copy` would run now, without copying.
CUFERRY_API cuferry_status cuferry_explain(void* dst, const void* src, size_t bytes,
                                           const cuferry_options* options,
                                           cuferry_explanation* result, size_t result_size);

// Plans: copies that are sorted out once, and run many times. One thread at a time may use a plan.
// Each `_add_` function takes what its namesake above does, and changes nothing if it fails.

CUFERRY_API cuferry_status cuferry_plan_create(cuferry_plan** made);
CUFERRY_API cuferry_status cuferry_plan_add_batch(cuferry_plan* plan, const cuferry_segment* pieces,
                                                  size_t count);
CUFERRY_API cuferry_status cuferry_plan_add_strided(cuferry_plan* plan, void* dst, const void* src,
                                                    size_t element_bytes,
                                                    const cuferry_dimension* dimensions,
                                                    size_t rank);
CUFERRY_API cuferry_status cuferry_plan_add_rows(cuferry_plan* plan, const cuferry_rows* dst,
                                                 const cuferry_rows* src, size_t count,
                                                 size_t row_bytes);

/// Does all the plan's copies as one transfer, in no particular order.
CUFERRY_API cuferry_status cuferry_plan_run(cuferry_plan* plan, const cuferry_options* options,
                                            cuferry_transfer** started);

/// It takes null too. The plan's transfers may still be running.
CUFERRY_API void cuferry_plan_release(cuferry_plan* plan);

// Compressed buffers: pinned memory that holds a range of device memory, compressed without loss.
// One buffer is for one thread at a time, and its copies run in the order of their calls.

CUFERRY_API cuferry_status cuferry_compressed_create(cuferry_compressed** made);

/// Replaces the buffer's contents with `bytes` of device memory. `element_bytes` is 1, 2, 4 or 8.
/// It and `is_float` decide only how well the range shrinks.
CUFERRY_API cuferry_status cuferry_compressed_store(cuferry_compressed* buffer, const void* src,
                                                    size_t bytes, size_t element_bytes,
                                                    int is_float, const cuferry_options* options,
                                                    cuferry_transfer** started);

/// Writes the buffer's contents to device memory. `bytes` must be the buffer's size.
CUFERRY_API cuferry_status cuferry_compressed_restore(cuferry_compressed* buffer, void* dst,
                                                      size_t bytes, const cuferry_options* options,
                                                      cuferry_transfer** started);

/// The `bytes` of the latest store. Zero for a buffer that is empty or null.
CUFERRY_API size_t cuferry_compressed_size(const cuferry_compressed* buffer);

/// Waits for the latest store, and gives the size of its compressed form.
CUFERRY_API cuferry_status cuferry_compressed_stored_bytes(cuferry_compressed* buffer,
                                                           size_t* bytes);

/// Waits for the buffer's copies, and frees it.
CUFERRY_API void cuferry_compressed_release(cuferry_compressed* buffer);

// Chunks and files.

/// Calls `sink` on this thread for each chunk of `src` in order, while later ones are on their way.
/// `bytes` is a multiple of `element_bytes`, and a chunk holds whole elements.
CUFERRY_API cuferry_status cuferry_download_chunks(const void* src, size_t bytes,
                                                   size_t element_bytes,
                                                   cuferry_chunk_function sink, void* user,
                                                   const cuferry_options* options);

/// The reverse: `source` must fill each chunk of `dst`.
CUFERRY_API cuferry_status cuferry_upload_chunks(void* dst, size_t bytes, size_t element_bytes,
                                                 cuferry_chunk_function source, void* user,
                                                 const cuferry_options* options);

/// Writes the entries to a file. A path gets a new file, all at once or not at all, and a
/// descriptor is written in place. With `started`, the transfer ends when the file is safe.
CUFERRY_API cuferry_status cuferry_write_file(const cuferry_file* file,
                                              const cuferry_file_entry* entries, size_t count,
                                              const cuferry_options* options,
                                              cuferry_transfer** started);

/// Fills the entries from a file, after the process's earlier saves to it.
CUFERRY_API cuferry_status cuferry_read_file(const cuferry_file* file,
                                             const cuferry_file_entry* entries, size_t count,
                                             const cuferry_options* options);

// Transfers. A null one stands for a transfer that has ended well. Any other must be waited for,
// detached or released.

/// Waits for the transfer, frees it and sets `*transfer` to null. The status is the transfer's.
CUFERRY_API cuferry_status cuferry_transfer_wait(cuferry_transfer** transfer);

/// The same, but leaves `*transfer` as it is if it still runs after `seconds`, which may be
/// infinite. If it has ended well, this fills `report` unless that is null.
CUFERRY_API cuferry_status cuferry_transfer_wait_for(cuferry_transfer** transfer, double seconds,
                                                     cuferry_report* report, size_t report_size);

/// Sets `*ready` to whether `cuferry_transfer_wait` would return at once.
CUFERRY_API cuferry_status cuferry_transfer_ready(cuferry_transfer* transfer, int* ready);

/// Lets the copy run on, and sets `*transfer` to null. Keep its buffers until its stream has passed
/// it. For a file, this waits as `cuferry_transfer_release` does.
CUFERRY_API cuferry_status cuferry_transfer_detach(cuferry_transfer** transfer);

/// Waits for the transfer and frees it. A failure goes to its engine's `on_error`, and to
/// `cuferry_engine_check`.
CUFERRY_API void cuferry_transfer_release(cuferry_transfer* transfer);

// Engines. Here and below, a `_release` function takes null too. An engine or a pool lives on
// after its handle's release for as long as a transfer or a lease needs it.

/// `config` may be null for the defaults. This loads the kernels, which can wait for the device.
CUFERRY_API cuferry_status cuferry_engine_create(const cuferry_config* config,
                                                 cuferry_engine** made);

/// Gives a new handle to the engine that calls on `device` use by default.
CUFERRY_API cuferry_status cuferry_engine_default(int device, cuferry_engine** made);

/// Sets what the default engines are made with. It fails once one of them has been made.
CUFERRY_API cuferry_status cuferry_set_default_config(const cuferry_config* config);

/// Pins the engine's memory, starts its workers and loads the kernels now.
CUFERRY_API cuferry_status cuferry_engine_prepare(const cuferry_engine* engine);

/// Gives the first failure that nobody waited for since the last check.
CUFERRY_API cuferry_status cuferry_engine_check(const cuferry_engine* engine);

CUFERRY_API cuferry_status cuferry_engine_stats(const cuferry_engine* engine,
                                                cuferry_statistics* result, size_t result_size);
CUFERRY_API cuferry_status cuferry_engine_device(const cuferry_engine* engine, int* device);
CUFERRY_API void cuferry_engine_release(cuferry_engine* engine);

/// Reads the host's limits for the GPU at a PCI address such as "0000:9b:00.0", with no CUDA call.
/// `root` is the folder that holds /proc and /sys, or null for the usual ones.
CUFERRY_API cuferry_status cuferry_describe_host(const char* pci_address, const char* root,
                                                 cuferry_host_facts* result, size_t result_size);

// Pools that allocate pinned memory, and keep what is freed for the next allocation. A pool's
// memory goes with its last handle. A null stream is the legacy default stream.

CUFERRY_API cuferry_status cuferry_pinned_pool_create(size_t capacity, int device,
                                                      cuferry_pinned_pool** made);
CUFERRY_API cuferry_status cuferry_pinned_pool_default(cuferry_pinned_pool** made);

/// Gives memory that nothing else uses, or null for zero bytes. `alignment` is a power of two.
CUFERRY_API cuferry_status cuferry_pinned_pool_allocate(const cuferry_pinned_pool* pool,
                                                        size_t bytes, size_t alignment,
                                                        void** data);

/// Gives memory for use in the order of `stream`, whose earlier work may still be using it.
CUFERRY_API cuferry_status cuferry_pinned_pool_allocate_async(const cuferry_pinned_pool* pool,
                                                              size_t bytes, cudaStream_t stream,
                                                              void** data);

/// Frees memory that no GPU work uses any more.
CUFERRY_API cuferry_status cuferry_pinned_pool_free(const cuferry_pinned_pool* pool, void* data);

/// Frees memory that earlier work on `stream` may still use, without waiting.
CUFERRY_API cuferry_status cuferry_pinned_pool_free_async(const cuferry_pinned_pool* pool,
                                                          void* data, cudaStream_t stream);

/// Frees memory that earlier work on any stream may still use, without waiting.
CUFERRY_API cuferry_status cuferry_pinned_pool_free_after_all(const cuferry_pinned_pool* pool,
                                                              void* data);

/// Unpins unused blocks until at most `keep` bytes are pinned, if it can, which waits for the
/// device. Unless `unpinned` is null, it gets the bytes that went back to the system.
CUFERRY_API cuferry_status cuferry_pinned_pool_trim(const cuferry_pinned_pool* pool, size_t keep,
                                                    size_t* unpinned);

CUFERRY_API cuferry_status cuferry_pinned_pool_usage(const cuferry_pinned_pool* pool,
                                                     cuferry_pool_usage* result,
                                                     size_t result_size);
CUFERRY_API void cuferry_pinned_pool_release(cuferry_pinned_pool* pool);

// Pools that lend out a bounded amount of pinned memory, in leases of up to `block_bytes`.

CUFERRY_API cuferry_status cuferry_staging_pool_create(size_t capacity, size_t block_bytes,
                                                       int device, cuferry_staging_pool** made);

/// Lends `bytes`, and waits for other leases to return if it must.
CUFERRY_API cuferry_status cuferry_staging_pool_acquire(const cuferry_staging_pool* pool,
                                                        size_t bytes, cuferry_lease** made,
                                                        void** data);

/// The same, but gives a null lease if the pool is full or the system refuses to pin.
CUFERRY_API cuferry_status cuferry_staging_pool_try_acquire(const cuferry_staging_pool* pool,
                                                            size_t bytes, cuferry_lease** made,
                                                            void** data);

/// Pins the whole capacity now.
CUFERRY_API cuferry_status cuferry_staging_pool_reserve(const cuferry_staging_pool* pool);

CUFERRY_API cuferry_status cuferry_staging_pool_usage(const cuferry_staging_pool* pool,
                                                      cuferry_pool_usage* result,
                                                      size_t result_size);
CUFERRY_API void cuferry_staging_pool_release(cuferry_staging_pool* pool);
CUFERRY_API void cuferry_lease_release(cuferry_lease* lease);

// Single buffers. For zero bytes, each gives a null handle.

/// Allocates pinned memory near `device`, several times sooner than `cudaMallocHost` does.
CUFERRY_API cuferry_status cuferry_pinned_buffer_create(size_t bytes, int device,
                                                        cuferry_pinned_buffer** made, void** data);
CUFERRY_API void cuferry_pinned_buffer_release(cuferry_pinned_buffer* buffer);

/// Allocates ordinary memory that is quick to fill. `alignment` is a power of two, up to 2 MiB.
CUFERRY_API cuferry_status cuferry_host_buffer_create(size_t bytes, size_t alignment,
                                                      cuferry_host_buffer** made, void** data);
CUFERRY_API void cuferry_host_buffer_release(cuferry_host_buffer* buffer);

/// Pins existing host memory until the release. Unless `whole` is null, it tells whether one
/// registration covers the range, whoever made it.
CUFERRY_API cuferry_status cuferry_pin_create(const void* data, size_t bytes, int device,
                                              cuferry_pin** made, int* whole);
CUFERRY_API void cuferry_pin_release(cuferry_pin* pin);

CUFERRY_API_END

#ifdef CUFERRY_HEADER_ONLY
#include <cuferry/detail/entry/all.ipp>
#endif

// As in CUDA's own headers, stream 0 follows the calling translation unit's flags.
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) && !defined(CUFERRY_IMPLEMENTATION)
#define cuferry_memcpy(dst, src, bytes, on) cuferry_memcpy(dst, src, bytes, cuferry_on(on).stream)
#endif
