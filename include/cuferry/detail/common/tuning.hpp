#pragma once

// The tuning constants. docs/design.md gives the reasoning, and says which ones were measured.

#include <cuferry/detail/common/arithmetic.hpp>

#include <chrono>
#include <cstddef>

CUFERRY_DETAIL_BEGIN
namespace tuning {

/// Blocking copies below these sizes are not staged, because the driver finishes them before a
/// sleeping worker could join in.
inline constexpr std::size_t min_staged_upload = 512 * kib;
inline constexpr std::size_t min_staged_download = 896 * kib;

/// The smallest staged copy while the workers are awake, and the slices in which they then share
/// it.
inline constexpr std::size_t min_low_latency_copy = 32 * kib;
inline constexpr std::size_t low_latency_slice = 8 * kib;

/// On an idle stream, an `_async` call does a smaller pageable copy itself.
inline constexpr std::size_t max_copy_in_call = 2 * mib;
/// Up to this size, a caller who waits anyway enqueues each chunk when it is ready, with no gates.
inline constexpr std::size_t max_ungated_copy = 8 * mib;
inline constexpr std::size_t min_ungated_chunk = 256 * kib;

/// The driver's rates for pageable memory in bytes a second, until we have measured them.
inline constexpr double usual_driver_upload = 7e9;
inline constexpr double usual_driver_download = 10e9;
/// Each account of the `staging_ledger` holds the time that staging has gained against the driver,
/// within about these bounds. While it is in debt, copies go to the driver. A debt shrinks by the
/// first share of the time that passes, and by the second share of the time that the driver copies.
inline constexpr std::chrono::milliseconds max_staging_credit{8};
inline constexpr std::chrono::milliseconds max_staging_debt{16};
inline constexpr double debt_forgiven_in_time = 1.0 / 256;
inline constexpr double debt_forgiven_in_copies = 1.0 / 32;

/// In the time that the driver spends on each further call or row of pageable memory, it could have
/// copied this much.
inline constexpr std::size_t upload_call_cost = 64 * kib;
inline constexpr std::size_t download_call_cost = 192 * kib;
inline constexpr std::size_t driver_row_cost = 128;

/// A chunk costs the stream a few microseconds, so most are large. Sizes ramp at the ends, where
/// one stage has nothing to overlap with.
inline constexpr std::size_t min_chunk = 512 * kib;
inline constexpr std::size_t max_chunk = 16 * mib;
inline constexpr std::size_t chunks_per_ring = 4;
/// DMA is fastest between addresses that are alike modulo this.
inline constexpr std::size_t dma_alignment = 4 * kib;
/// A stream's queue takes about 1,020 entries: copies, gates, launches and timestamps. An engine
/// keeps its own entries below the first number. It records an event after as many entries as the
/// second number, to learn when those have left the queue.
inline constexpr std::size_t max_queue_entries = 980;
inline constexpr std::size_t queue_entries_per_event = 32;
/// This many pieces in a kernel's arguments, or copies in one of the driver's batches, fill the
/// queue as much as one more entry does.
inline constexpr std::size_t kernel_pieces_per_entry = 120;
inline constexpr std::size_t kernel_indices_per_entry = 6 * kernel_pieces_per_entry;
inline constexpr std::size_t batched_copies_per_entry = 24;

/// A chunk's largest size, in percent of the bytes before it and of the bytes from it on.
struct ramp {
  std::size_t rise;
  std::size_t fall;
};
inline constexpr ramp upload_ramp{35, 100};
inline constexpr ramp download_ramp{200, 35};

/// Threads share a chunk in slices, whose size is within these bounds.
inline constexpr std::size_t min_slice = 32 * kib;
inline constexpr std::size_t max_slice = 128 * kib;

/// Page faults within this much memory contend for one page table, or one huge page.
inline constexpr std::size_t fault_slice = 2 * mib;
/// A slot is free only when its slowest slice is done, and page faults vary much in their time. So
/// a download into untouched pages does best with small chunks.
inline constexpr std::size_t max_fault_chunk = 4 * mib;
/// Pages are faulted in this much at a time, so that they are still in cache when written.
inline constexpr std::size_t populate_step = 256 * kib;
/// When a download fills a new part of a mapped file, more threads than this only contend for the
/// file system's locks. Finding out whether the destination is a file pays from the second size on.
inline constexpr std::size_t max_file_fault_threads = 4;
inline constexpr std::size_t min_file_fault_bytes = 32 * mib;

inline constexpr std::size_t max_threads = 16;
/// A copy below `min_demoting_upload` gains nothing from more threads than this.
inline constexpr std::size_t max_short_copy_threads = 12;
/// The process's CPU budget is read again once it is this old.
inline constexpr std::chrono::seconds cpu_budget_lifetime{2};
/// A copy uses one thread for each this many bytes.
inline constexpr std::size_t bytes_per_thread = 128 * kib;

/// A thread that gathers or scatters loses about this much copying at each piece or row.
inline constexpr std::size_t piece_cost = 1 * kib;
inline constexpr std::size_t row_cost = 64;
/// A thread that follows indices prefetches rows about this many bytes ahead.
inline constexpr std::size_t indexed_prefetch = 2 * kib;

/// More bytes of the host's indices than this reach a kernel sooner through device scratch than in
/// its arguments.
inline constexpr std::size_t max_indices_in_arguments = 64 * kib;

/// A download into pages that are already faulted in reaches the link's speed with this many
/// threads, unless they demote.
inline constexpr std::size_t max_drain_threads = 8;

/// Demoting moves a slot's cache lines from a core's own cache to the shared one, where DMA reaches
/// them faster. It halves a thread's speed, so it is used only with this many threads, for uploads
/// from the first size and downloads up to the second.
inline constexpr std::size_t min_demoting_threads = 12;
inline constexpr std::size_t min_demoting_upload = 8 * mib;
inline constexpr std::size_t max_demoting_download = 24 * mib;
/// After this much more of an upload, a slot's lines have left the cores' caches by themselves.
inline constexpr std::size_t eviction_distance = 24 * mib;
/// A ring that is demoted to the shared cache must be fetched there first, and then stay there. So
/// the ring is sized for the transfer to pass through it this many times, within these bounds.
inline constexpr std::size_t passes_per_demoted_ring = 5;
inline constexpr std::size_t min_demoted_ring = 8 * mib;
inline constexpr std::size_t max_demoted_ring = 32 * mib;

/// Threads that don't demote can still spare the memory bus on a long upload, by plain stores into
/// a ring that outgrows their own caches but fits the shared one. That matters when several
/// processes on one machine upload at once.
inline constexpr std::size_t min_keeping_threads = 4;
inline constexpr std::size_t min_keeping_upload = 128 * mib;
inline constexpr std::size_t kept_ring = 32 * mib;

/// An engine pins its staging memory in blocks of this size.
inline constexpr std::size_t staging_block = 16 * mib;

/// A ring takes at most one part in `ring_share` of the free staging memory, so that rings get
/// smaller as more streams are busy.
inline constexpr std::size_t ring_share = 3;
inline constexpr std::size_t min_ring = 256 * kib;
inline constexpr std::size_t max_rings = 128;

/// Staging memory and rings that only urgent copies may take.
inline constexpr std::size_t urgent_staging = 1 * mib;
inline constexpr std::size_t urgent_rings = 4;

/// A long copy lets other streams use its copy engine after at most this long, and at least half of
/// it. The two values are for normal and for background priority.
inline constexpr std::chrono::microseconds normal_turn{1000};
inline constexpr std::chrono::microseconds background_turn{120};
/// However short a copy is, it counts as this many bytes of its stream's turn on the copy engine.
inline constexpr std::size_t copy_overhead_bytes = 128 * kib;
/// The link's rate in bytes a second, if the system doesn't tell. It is that of PCIe 5 x16.
inline constexpr double usual_link_rate = 55e9;

/// A copy of this size or more counts as *bulk*: it holds a copy engine long enough to delay
/// others.
inline constexpr std::size_t min_bulk = 4 * mib;
/// Up to this size, even a slow kernel takes less time than waiting for bulk.
inline constexpr std::size_t max_small_copy = 256 * kib;

/// The driver sends a pageable upload up to this size among the stream's commands.
inline constexpr std::size_t max_inline_upload = 64 * kib;
/// From this size on, such an inline upload is slower than DMA from a pinned copy of the source.
inline constexpr std::size_t min_bounced_upload = 48 * kib;
/// The driver buffers a pageable upload up to this size without waiting for the stream.
inline constexpr std::size_t max_buffered_upload = 2 * mib;

/// Two blocks can reach the link, and each one takes an SM from the program.
inline constexpr unsigned max_kernel_blocks = 4;
/// Keeps one launch well within a display's watchdog.
inline constexpr std::size_t max_kernel_bytes = 256 * mib;

/// The costs by which `suits_dma` compares DMA with a kernel, as the bytes that could have moved in
/// the same time. DMA pays for each part, and less if the parts come in one batch. A kernel pays
/// once for starting, and then loses one byte in `kernel_loss`.
inline constexpr std::size_t dma_part_cost = 96 * kib;
inline constexpr std::size_t batched_part_cost = 16 * kib;
inline constexpr std::size_t kernel_start_cost = 320 * kib;
inline constexpr std::size_t kernel_loss = 10;
/// Pieces from this size travel apart from smaller ones, so that each kind takes its own route.
inline constexpr std::size_t large_piece = 1 * mib;
/// A batch starts once this many of its pieces are sorted.
inline constexpr std::size_t first_sorted_pieces = 2048;
/// The driver can get a small blocking batch as it is, up to this many pieces.
inline constexpr std::size_t max_plain_batch = 16;
/// Limits on the average upload in a list, which decide between the driver's batch call and a loop.
/// For pageable memory the batch is faster up to the first size. For pinned memory it is faster up
/// to the second size, and again above the third.
inline constexpr std::size_t max_batched_pageable = 8 * kib;
inline constexpr std::size_t max_batched_inline = 4 * kib;
inline constexpr std::size_t max_inline_pinned = 24 * kib;

/// DMA is as fast as a kernel for rows of this width, or for fewer rows than this.
inline constexpr std::size_t min_dma_row = 64;
inline constexpr std::size_t min_kernel_rows = 2048;
/// From this many rows on, narrow rows of pinned memory are worth packing on the host.
inline constexpr std::size_t min_packed_rows = 32768;
/// From this many narrow rows on, working out a vector loop for them pays.
inline constexpr std::size_t min_shuffled_rows = 4096;

/// The host copies rows of this width as fast in any order.
inline constexpr std::size_t wide_row = 1 * kib;

/// Kernels that scatter or convert need more blocks than a plain copy. Those that stay within a
/// device may fill all of it.
inline constexpr unsigned max_reshaping_blocks = 16;
inline constexpr unsigned max_on_device_blocks = 1024;
/// A kernel's thread takes narrow elements together, up to this many bytes. Writes across the link
/// are the exception, since each would then cross on its own.
inline constexpr std::size_t max_cell_bytes = 16;

/// From these sizes on, a kernel reshapes through device scratch instead of across the link. The
/// first is for elements of less than `min_link_element` bytes, which cross the link slowly. The
/// second is for staged copies, whose small chunks would each take a launch. The third is for the
/// rest, which gains only in leaving the SMs to the program.
inline constexpr std::size_t min_narrow_scratch_copy = 256 * kib;
inline constexpr std::size_t min_staged_scratch_copy = 1 * mib;
inline constexpr std::size_t min_scratch_copy = 16 * mib;
inline constexpr std::size_t min_link_element = 8;

/// An engine has up to this many slabs of device scratch, each of this size.
inline constexpr std::size_t max_scratch_slabs = 4;
inline constexpr std::size_t scratch_slab = 16 * mib;

/// The blocks of a kernel that works on scratch. A large GPU runs them all at once.
inline constexpr unsigned scratch_blocks = 128;

/// The blocks of the kernels that compress and restore, and of the one that moves across the link
/// what DMA was not enqueued for.
inline constexpr unsigned codec_blocks = scratch_blocks;
inline constexpr unsigned excess_blocks = 16;
/// A compressed range is cut into this many windows, so that kernels overlap with DMA. But a window
/// has at least the second size, and at most half a slab of scratch.
inline constexpr std::size_t wanted_compressed_windows = 8;
inline constexpr std::size_t min_compressed_window = 1 * mib;
/// A window is expected to be as large as it was last time, and one part in this many more.
inline constexpr unsigned compressed_margin_divisor = 256;
/// A compressed buffer takes and returns pinned memory in blocks of at least this size.
inline constexpr std::size_t min_compressed_block = 256 * kib;

/// Graphs hold at most this many rings, each of up to this size.
inline constexpr std::size_t max_graph_rings = 96;
inline constexpr std::size_t max_graph_ring = 64 * mib;

/// In a graph, one thread copies up to this much sooner than the workers could wake and pass gates.
inline constexpr std::size_t max_host_node_copy = 768 * kib;

/// A graph passes its gates more slowly than a stream does, so it starts with larger chunks.
inline constexpr std::size_t min_graph_chunk = 1 * mib;

/// One warp copies a piece, so longer ones are cut to a size in this range.
inline constexpr std::size_t min_warp_piece = 4 * kib;
inline constexpr std::size_t max_warp_piece = 32 * kib;

/// Where it can't stage, a conversion takes this many elements at a time through the driver.
inline constexpr std::size_t unstaged_elements = 256 * kib;

/// A call remembers this many allocations.
inline constexpr std::size_t max_known_regions = 1024;
/// Reading the process's mappings pays for a batch this long, once the driver has been asked about
/// this many pageable pieces.
inline constexpr std::size_t min_pieces_for_mappings = 1024;
inline constexpr std::size_t pageable_queries_before_mappings = 16;

/// A batch reads this much of the list of mappings for each of its pieces. That takes about as long
/// as asking the driver about the piece.
inline constexpr std::size_t mapping_bytes_per_piece = 64;

/// The slots of transfers to or from a file or a callback. A transfer is cut into at least
/// `least_slots` chunks, as far as the slot sizes below allow.
inline constexpr std::size_t least_slots = 16;
inline constexpr std::size_t min_slot = 256 * kib;
inline constexpr std::size_t max_read_slot = 2 * mib;
inline constexpr std::size_t max_write_slot = 4 * mib;
inline constexpr std::size_t max_callback_slot = 2 * mib;
inline constexpr std::size_t callback_ring = 8 * mib;
/// A gap between two entries is cheaper to move than a second system call, up to this size.
inline constexpr std::size_t max_bridged_gap = 64 * kib;
/// A file transfer with many windows groups them into about this many tasks, or more.
inline constexpr std::size_t least_io_tasks = 32;

/// Direct I/O starts at this size, because a smaller file is worth keeping in the page cache.
inline constexpr std::size_t min_direct_io = 8 * mib;
/// The numbers of I/O threads. A disk needs several requests in flight, however few CPUs there are.
inline constexpr std::size_t min_read_threads = 4;
inline constexpr std::size_t direct_write_threads = 8;
/// An asynchronous save takes and frees host memory in snapshots of up to the first size. If other
/// saves hold the whole budget, it may exceed the budget by the second size.
inline constexpr std::size_t max_snapshot = 256 * mib;
inline constexpr std::size_t max_overdraft = 16 * mib;
/// The limit on pending asynchronous saves, each of which has a thread and up to three open files.
inline constexpr std::size_t max_pending_saves = 64;

/// Without a kernel, each of the driver's calls and rows takes about this long, and a conversion
/// loses a nanosecond on this many bytes.
inline constexpr std::chrono::nanoseconds dma_call_time{2000};
inline constexpr std::chrono::nanoseconds dma_row_time{2};
inline constexpr std::size_t unaided_conversion_bytes_per_ns = 10;
/// To learn whether an SM is free, an engine copies this much within the device, which the driver
/// does by a kernel of its own. The engine waits this long for the copy.
inline constexpr std::size_t sm_probe_bytes = 1 * mib;
inline constexpr std::chrono::milliseconds sm_probe_patience{1};
/// A blocking call waits for an SM for half of what DMA would take, within these bounds.
inline constexpr std::chrono::microseconds min_sm_patience{100};
inline constexpr std::chrono::milliseconds max_sm_patience{100};
/// Each launch that can be called off starts with a round trip over the link, so such a transfer
/// avoids small chunks. Its first chunk is about one part in `revocable_chunks` of it, up to
/// `max_first_launch`.
inline constexpr std::size_t revocable_chunks = 8;
inline constexpr std::size_t max_first_launch = 4 * mib;
/// With this many private streams in use, callers share one rather than make another.
inline constexpr std::size_t spare_launch_streams = 4;

/// Calibration times a copy of this size by kernel and by DMA, and takes the best of a few runs.
/// The kernels count as fast if they take at most `max_kernel_slowdown` times as long.
inline constexpr std::size_t calibration_bytes = 8 * mib;
inline constexpr int calibration_runs = 3;
inline constexpr int max_kernel_slowdown = 2;

/// A route lags if it keeps a copy waiting for longer than `tolerable_lag`, beyond the time that
/// the bytes would take at `slowest_bytes_per_ns`. A lag is remembered for `lag_memory`.
inline constexpr std::chrono::microseconds tolerable_lag{150};
inline constexpr std::size_t slowest_bytes_per_ns = 3;
inline constexpr std::chrono::milliseconds lag_memory{1000};

/// How workers wait; `worker_timings` explains each.
inline constexpr std::chrono::microseconds worker_spin{30};
inline constexpr std::chrono::microseconds last_worker_spin{500};
inline constexpr std::chrono::microseconds low_latency_spin{1000000};
inline constexpr std::chrono::microseconds long_preemption{700};
inline constexpr std::chrono::microseconds crowded_memory{1000000};
inline constexpr std::chrono::microseconds crowded_nap{35};
inline constexpr std::chrono::microseconds long_slice{40};
inline constexpr std::chrono::microseconds worker_scheduler_quantum{100};
inline constexpr int wake_fan_out = 6;
/// How long a waiting caller spins before it naps.
inline constexpr std::chrono::microseconds caller_spin{2000};
/// A waiting caller leaves the driver alone for this long before it asks about faults.
inline constexpr std::chrono::microseconds fault_check_delay{200};

}  // namespace tuning
CUFERRY_DETAIL_END
