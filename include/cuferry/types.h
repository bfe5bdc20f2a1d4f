#pragma once

// The types of the C API, whose functions are in <cuferry/cuferry.h>.
//
// A struct that starts with `size` can grow in later releases. Set that member to the struct's
// `sizeof`, as the helpers in this file do. The library then takes the members that it doesn't
// cover as zero.

#include <cuferry/version.h>

#include <cuda_runtime_api.h>

// NOLINTBEGIN(modernize-*, readability-implicit-bool-conversion): this is C
#include <stddef.h>
#include <stdint.h>

/// Zero is success. A positive value is a `cudaError_t`, and a negative one is minus an `errno`
/// value: `-EINVAL` for bad input, and `-ENOMEM` if memory has run out.
typedef int cuferry_status;

typedef struct cuferry_transfer cuferry_transfer;
typedef struct cuferry_plan cuferry_plan;
typedef struct cuferry_compressed cuferry_compressed;
typedef struct cuferry_engine cuferry_engine;
typedef struct cuferry_pinned_pool cuferry_pinned_pool;
typedef struct cuferry_staging_pool cuferry_staging_pool;
typedef struct cuferry_lease cuferry_lease;
typedef struct cuferry_pinned_buffer cuferry_pinned_buffer;
typedef struct cuferry_host_buffer cuferry_host_buffer;
typedef struct cuferry_pin cuferry_pin;

/// Stands for the calling thread's current device wherever a device number is taken.
enum { CUFERRY_CURRENT_DEVICE = -1 };

/// What moves the bytes across the link.
enum { CUFERRY_ROUTE_AUTOMATIC, CUFERRY_ROUTE_DMA, CUFERRY_ROUTE_KERNEL };

/// An urgent copy passes bulk, and a background one gives way to other streams' copies sooner.
enum { CUFERRY_PRIORITY_BACKGROUND = -1, CUFERRY_PRIORITY_NORMAL, CUFERRY_PRIORITY_URGENT };

/// The bits of `cuferry_options::flags`. Each is explained at its namesake in `cuferry::policy`.
enum {
  CUFERRY_TIMED = 1,
  CUFERRY_READ_NOW = 2,
  CUFERRY_HUGE_PAGES = 4,
  CUFERRY_LOAD_KERNELS = 8,
};

/// Where and how a transfer runs. Apart from `size`, zero is the default of every member.
typedef struct cuferry_options {
  uint32_t size;
  uint32_t flags;
  cudaStream_t stream;           ///< Null is the legacy default stream.
  const cuferry_engine* engine;  ///< Null is the default engine of the stream's device.
  int32_t route;
  int32_t priority;
  const char* label;      ///< Names the transfer in Nsight.
  const char* call_name;  ///< For bindings: the name of the call in error messages and in Nsight.
} cuferry_options;

/// The default options for a stream. Stream 0 means what it does in the calling translation unit.
static inline cuferry_options cuferry_on(cudaStream_t stream) {
  cuferry_options options = {sizeof(cuferry_options), 0, stream, NULL, 0, 0, NULL, NULL};
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  if (!stream) options.stream = cudaStreamPerThread;
#endif
  return options;
}

/// One piece of a batch.
typedef struct cuferry_segment {
  void* dst;
  const void* src;
  size_t bytes;
} cuferry_segment;

/// One axis of a strided copy. The strides are in bytes, and a negative one runs backward.
typedef struct cuferry_dimension {
  size_t extent;
  ptrdiff_t dst_stride;
  ptrdiff_t src_stride;
} cuferry_dimension;

/// The element types of a conversion. The integers of 32 and 64 bits can be indices too.
enum {
  CUFERRY_INT8,
  CUFERRY_UINT8,
  CUFERRY_INT16,
  CUFERRY_UINT16,
  CUFERRY_INT32,
  CUFERRY_UINT32,
  CUFERRY_INT64,
  CUFERRY_UINT64,
  CUFERRY_FLOAT16,
  CUFERRY_BFLOAT16,
  CUFERRY_FLOAT32,
  CUFERRY_FLOAT64,
};

/// One side of a copy by index: a table, and the rows that are picked from it. A copy only reads
/// its source's `data`.
typedef struct cuferry_rows {
  void* data;
  size_t pitch;  ///< The bytes from the start of one row to that of the next.
  /// On the host or the device. If it is null, the first rows are taken in order, and the next two
  /// members are ignored.
  const void* indices;
  int32_t index_type;
  size_t table_rows;
} cuferry_rows;

/// Memory of any kind, and its place in a file. A write only reads `data`.
typedef struct __attribute__((may_alias)) cuferry_file_entry {
  void* data;
  uint64_t offset;
  size_t bytes;
} cuferry_file_entry;

/// The bits of `cuferry_file::flags`.
enum {
  CUFERRY_FILE_NO_SYNC = 1,       ///< A write may end before the file is on the disk.
  CUFERRY_FILE_NO_DIRECT_IO = 2,  ///< Large reads and writes go through the page cache too.
};

/// A file, and how to read or write it.
typedef struct cuferry_file {
  uint32_t size;
  uint32_t flags;
  const char* path;  ///< If it is null, `descriptor` names the file, and stays the caller's.
  int descriptor;
  /// If set, a blocking call runs it on its own thread as bytes get done. A result other than zero
  /// cancels the call, which then gives `-ECANCELED`.
  int (*progress)(void* user, uint64_t done, uint64_t total);
  void* user;
} cuferry_file;

static inline cuferry_file cuferry_file_at(const char* path) {
  const cuferry_file file = {sizeof(cuferry_file), 0, path, -1, NULL, NULL};
  return file;
}

/// Fills or consumes `count` elements. A result other than zero cancels the call, which then gives
/// `-ECANCELED`.
typedef int (*cuferry_chunk_function)(void* user, void* elements, size_t count);

/// Why the driver did a copy that should have been staged. `cuferry::fallback` explains each.
enum {
  CUFERRY_FALLBACK_NONE,
  CUFERRY_FALLBACK_NO_WAIT_VALUES,
  CUFERRY_FALLBACK_PINNING_REFUSED,
  CUFERRY_FALLBACK_NO_THREADS,
  CUFERRY_FALLBACK_POOL_EXHAUSTED,
  CUFERRY_FALLBACK_FOREIGN_MEMORY,
};

/// What a completed transfer did, as in `cuferry::transfer_report`.
typedef struct cuferry_report {
  size_t bytes;
  double seconds;  ///< Negative unless the transfer had `CUFERRY_TIMED`.
  int32_t route;
  int32_t staged;
  int32_t fallback;
} cuferry_report;

/// How a copy would run, as in `cuferry::explanation`.
typedef struct cuferry_explanation {
  int32_t route;
  int32_t staged;
  size_t yields_every;
  const char* reason;  ///< It stays valid for good.
} cuferry_explanation;

enum {
  CUFERRY_DEFAULT_STAGING_BYTES = 256 << 20,
  CUFERRY_DEFAULT_STREAM_STAGING_BYTES = 64 << 20,
};

/// The settings of an engine, as in `cuferry::config`.
typedef struct cuferry_config {
  uint32_t size;
  int32_t device;
  size_t staging_bytes;
  size_t stream_staging_bytes;
  size_t file_buffer_bytes;
  int32_t workers;
  int32_t copy_engines;
  int32_t low_latency;
  /// Receives the failures that nobody waited for. If it is null, they are printed to stderr.
  void (*on_error)(void* user, cuferry_status status, const char* message);
  void* user;
  /// If set, it is called once `on_error` is needed no more, also if no engine could be made.
  void (*release_user)(void* user);
} cuferry_config;

static inline cuferry_config cuferry_default_config(void) {
  // clang-format off
  const cuferry_config config = {
      sizeof(cuferry_config), CUFERRY_CURRENT_DEVICE, CUFERRY_DEFAULT_STAGING_BYTES,
      CUFERRY_DEFAULT_STREAM_STAGING_BYTES, 0, 0, 0, 0, NULL, NULL, NULL};
  // clang-format on
  return config;
}

/// An engine's totals since it was made, as in `cuferry::statistics`.
typedef struct cuferry_statistics {
  uint64_t staged_copies;
  uint64_t staged_bytes;
  uint64_t direct_copies;
  uint64_t direct_bytes;
  uint64_t kernel_copies;
  uint64_t fallbacks;
  size_t pinned_bytes;
  int32_t last_fallback;
  int32_t workers;
} cuferry_statistics;

/// How full a pool is, in bytes.
typedef struct cuferry_pool_usage {
  size_t capacity;
  size_t pinned;
  size_t in_use;
  size_t largest;   ///< The most that one lease or allocation can have.
  int32_t refused;  ///< Whether the system has refused a staging pool memory in the last second.
} cuferry_pool_usage;

/// What limits this process's transfers on the host's side.
typedef struct cuferry_host_facts {
  int32_t cpus;         ///< Those on which any of the program's threads may run.
  int32_t cpu_quota;    ///< The cgroup's, in whole CPUs. Zero if it has none.
  int32_t local_ranks;  ///< The processes that a launcher has started on this node.
  int32_t cpu_budget;   ///< How many CPUs the default engines use, given the three above.
  int32_t numa_node;    ///< The GPU's. Negative if the system doesn't tell.
  int32_t near_cpus;    ///< How many of `cpus` are on that node. Negative if that is unknown.
  size_t memory_limit;  ///< The cgroup's, in bytes. Zero if it has none.
  double link_rate;     ///< The bytes a second that DMA should reach. Zero if that is unknown.
} cuferry_host_facts;

// NOLINTEND(modernize-*, readability-implicit-bool-conversion)
