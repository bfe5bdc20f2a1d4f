// Stands in for <cuferry/cuferry.cuh>: host loops over the kernels' own per-thread logic.

#include <cuferry/detail/kernels/convert.cuh>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/kernels.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "model.hpp"
#include "state.hpp"

namespace model {
namespace {

using cuferry::detail::address_of;
using cuferry::detail::launch_permit;
using cuferry::detail::pointer_to;

constexpr std::size_t max_listed_indices = 8000;

/// Null unless a kernel could reach the range through that address.
std::byte* reach(const std::byte* address, std::size_t bytes) {
  const std::byte* const plain = pointer_to(address_of(address) & ~alias_bit);
  const allocation* const found = state().memory.find(plain);
  if (found == nullptr) return nullptr;
  const bool needs_alias = found->type == kind::pinned || found->type == kind::registered;
  if (needs_alias != (plain != address)) return nullptr;
  if (found->type == kind::device && found->device != this_thread().contexts.back()->device) {
    return nullptr;
  }
  return state().memory.resolve(plain, bytes);
}

/// Turns a kernel's addresses into those of the model's own bytes, and tells whether it could.
bool translate(std::byte*& dst, std::size_t dst_bytes, const std::byte*& src,
               std::size_t src_bytes) {
  const allocation* const written = state().memory.find(pointer_to(address_of(dst) & ~alias_bit));
  if (written != nullptr && written->read_only) return false;
  dst = reach(dst, dst_bytes);
  src = reach(src, src_bytes);
  return dst != nullptr && src != nullptr;
}

/// The same for a box, whose first and last elements must lie in one allocation on each side.
bool translate(cuferry::detail::box& whole, const cuferry::detail::dimension* dims,
               std::size_t dst_size, std::size_t src_size) {
  const auto translate_side = [&](std::uintptr_t& base, auto stride, std::size_t size) {
    const auto address_of_element = [&](std::size_t element) {
      std::uintptr_t address = base;
      for (std::size_t d = 0; d < whole.rank; element /= dims[d++].extent) {
        address += element % dims[d].extent * dims[d].*stride;
      }
      return address;
    };
    const std::uintptr_t first = address_of_element(whole.first);
    const std::uintptr_t last = address_of_element(whole.first + whole.count - 1);
    const std::uintptr_t lower = std::min(first, last);
    const std::byte* const found = reach(pointer_to(lower), std::max(first, last) - lower + size);
    base += address_of(found) - lower;
    return found != nullptr && first % size == 0;
  };
  return translate_side(whole.dst, &cuferry::detail::dimension::dst_stride, dst_size) &&
         translate_side(whole.src, &cuferry::detail::dimension::src_stride, src_size);
}

/// Enqueues `run(index)` for each thread.
template <class Run>
cudaError_t launch(call& api, cuferry::detail::launch_grid grid, launch_permit permit,
                   cudaStream_t stream, Run run) {
  if (api.is_to_fail("cudaLaunchKernel")) return cudaErrorUnknown;
  const CUctx_st& context = *this_thread().contexts.back();
  if (context.kernels_loaded_for != context.id) return cudaErrorInvalidDeviceFunction;
  if (CUstream_st* const own = api.resolve(stream)) own->last_dma.reset();
  permit.board = reinterpret_cast<cuferry::detail::launch_board*>(
      pointer_to(address_of(permit.board) & ~alias_bit));
  const auto delay = settings().kernel_delay;
  const CUresult status = api.enqueue(stream, [grid, permit, each = std::move(run), delay] {
    std::this_thread::sleep_for(delay);
    for (unsigned block = 0; block < grid.blocks; ++block) {
      take_sm();
      const bool permitted = permit.board == nullptr || enter_block(permit, block);
      for (unsigned thread = 0; permitted && thread < grid.threads; ++thread) {
        each(block * grid.threads + thread);
      }
      if (permit.board != nullptr) leave_block(permit, block);
    }
  });
  if (status == CUDA_SUCCESS && delay.count() == 0) api.hurry_if_private(stream);
  return static_cast<cudaError_t>(status);
}

/// As on a real driver, the first load in a context waits for every stream and kernel.
cudaError_t load() {
  call api;
  CUctx_st& context = *this_thread().contexts.back();
  if (!settings().kernel_image) return cudaErrorNoKernelImageForDevice;
  if (context.kernels_loaded_for != context.id) {
    wait_for_free_sms();
    api.drain();
  }
  context.kernels_loaded_for = context.id;
  return cudaSuccess;
}

cudaError_t launch_copy(const cuferry::detail::kernel_copy& given, launch_permit permit,
                        cudaStream_t stream) {
  call api;
  auto copy = given;
  if (!translate(copy.dst, copy.bytes, copy.src, copy.bytes)) return cudaErrorIllegalAddress;
  const auto run = copy.shift != 0 ? cuferry::detail::copy_as_thread<true>
                                   : cuferry::detail::copy_as_thread<false>;
  return launch(api, copy.grid, permit, stream, [=](unsigned index) { run(copy, index); });
}

cudaError_t launch_pieces(const cuferry::detail::kernel_pieces& given, launch_permit permit,
                          cudaStream_t stream) {
  call api;
  std::vector list(given.pieces, given.pieces + given.count);
  for (auto& piece : list) {
    if (!translate(piece.dst, piece.bytes, piece.src, piece.bytes)) return cudaErrorIllegalAddress;
  }
  return launch(api, given.grid, permit, stream, [list, given](unsigned index) {
    cuferry::detail::copy_pieces_as_thread(list.data(), static_cast<unsigned>(list.size()),
                                           given.way, index,
                                           static_cast<unsigned>(given.grid.size()));
  });
}

cudaError_t launch_rows(const cuferry::detail::kernel_rows& given, launch_permit permit,
                        cudaStream_t stream) {
  call api;
  auto rows = given;
  for (std::size_t i = 0; i < rows.list.size; ++i) {
    cuferry::detail::box& each = rows.list.boxes[i];
    if (!translate(each, rows.list.dimensions + each.first_dimension, each.element_bytes,
                   each.element_bytes)) {
      return cudaErrorIllegalAddress;
    }
  }
  return launch(api, rows.grid, permit, stream,
                [rows](unsigned index) { cuferry::detail::copy_rows_as_thread(rows, index); });
}

cudaError_t launch_indexed(const cuferry::detail::kernel_indexed& given, launch_permit permit,
                           cudaStream_t stream) {
  using cuferry::detail::index_kind;
  call api;
  auto copy = given;
  std::vector<std::uint32_t> listed(copy.positions() * copy.listed_sides());
  if (listed.size() > max_listed_indices) return cudaErrorInvalidValue;
  copy.copy_listed(listed.data());
  for (auto* side : {&copy.dst, &copy.src}) {
    // A slot has only the part of the wire that the launch moves.
    const bool is_packed = side->kind == index_kind::none && side->pitch == copy.width;
    const std::uintptr_t start = side->base + (is_packed ? copy.offset : 0);
    const std::byte* const found = reach(
        pointer_to(start), is_packed ? copy.bytes : (side->rows - 1) * side->pitch + copy.width);
    if (found == nullptr) return cudaErrorIllegalAddress;
    side->base += address_of(found) - start;
    if (side->kind == index_kind::none || side->kind == index_kind::listed) continue;
    const std::size_t skipped = copy.first_position() * (side->kind == index_kind::any64 ? 8 : 4);
    const std::byte* const first = reach(pointer_to(address_of(side->indices) + skipped), 1);
    if (first == nullptr) return cudaErrorIllegalAddress;
    side->indices = pointer_to(address_of(first) - skipped);
    copy.bad_index =
        reinterpret_cast<std::uint64_t*>(reach(reinterpret_cast<std::byte*>(given.bad_index), 8));
  }
  return launch(api, copy.grid, permit, stream, [copy, listed](unsigned index) {
    cuferry::detail::copy_indexed_as_thread(copy, listed.data(), index);
  });
}

namespace tiles = cuferry::detail::tiles;

/// The same for a pointer to `bytes`. A null one stays null.
template <class T>
bool translate(T*& pointer, std::size_t bytes) {
  if (pointer == nullptr) return true;
  pointer = reinterpret_cast<T*>(reach(reinterpret_cast<const std::byte*>(pointer), bytes));
  return pointer != nullptr;
}

bool translate(tiles::stored_window& stored) {
  for (std::byte*& block : stored.blocks) {
    if (!translate(block, 1)) return false;
  }
  return translate(stored.record, sizeof *stored.record);
}

/// The most scratch that a window of `plain_bytes` can take.
std::size_t most_coded(unsigned plain_bytes) {
  return tiles::window_bytes(plain_bytes, tiles::padded(plain_bytes, tiles::word_bytes));
}

cudaError_t launch_encode(const cuferry::detail::kernel_encode& given, launch_permit permit,
                          cudaStream_t stream) {
  call api;
  auto work = given;
  if (!translate(work.coded, most_coded(work.plain_bytes), work.plain, work.plain_bytes) ||
      !translate(work.state, sizeof *work.state)) {
    return cudaErrorIllegalAddress;
  }
  return launch(api, work.grid, permit, stream, [work](unsigned index) {
    if (index % tiles::row_size != 0) return;
    tiles::encoder_workspace space;
    cuferry::detail::encode_as_warp<tiles::loop_lanes>(work, index / tiles::row_size, space);
  });
}

cudaError_t launch_decode(const cuferry::detail::kernel_decode& given, launch_permit permit,
                          cudaStream_t stream) {
  call api;
  auto work = given;
  if (!translate(work.plain, work.plain_bytes) ||
      !translate(work.coded, most_coded(work.plain_bytes)) || !translate(work.stored)) {
    return cudaErrorIllegalAddress;
  }
  return launch(api, work.grid, permit, stream, [work](unsigned index) {
    if (index % tiles::row_size != 0) return;
    alignas(tiles::word) std::array<std::byte, tiles::tile_bytes> space;
    cuferry::detail::decode_as_warp<tiles::loop_lanes>(work, index / tiles::row_size, space.data());
  });
}

cudaError_t launch_excess(const cuferry::detail::kernel_excess& given, launch_permit permit,
                          cudaStream_t stream) {
  using cuferry::detail::kernel_excess;
  call api;
  auto work = given;
  if (!translate(work.coded, most_coded(work.plain_bytes)) || !translate(work.stored) ||
      !translate(work.states, kernel_excess::state_count * sizeof *work.states)) {
    return cudaErrorIllegalAddress;
  }
  return launch(api, work.grid, permit, stream,
                [work](unsigned index) { cuferry::detail::move_excess_as_thread(work, index); });
}

constexpr cuferry::detail::kernel_table host_kernels{
    load,          launch_copy,   launch_pieces, launch_rows, launch_indexed,
    launch_encode, launch_decode, launch_excess, 1364,        max_listed_indices};

}  // namespace

cudaError_t launch_conversion(const cuferry::detail::kernel_conversion& given, std::size_t dst_size,
                              std::size_t src_size, conversion_thread run, launch_permit permit,
                              cudaStream_t stream) {
  call api;
  auto work = given;
  const bool reaches =
      work.strided.size != 0
          ? translate(work.strided.boxes[0], work.strided.dimensions, dst_size, src_size)
          : translate(work.dst, work.count * dst_size, work.src, work.count * src_size);
  if (!reaches) return cudaErrorIllegalAddress;
  return launch(api, work.grid, permit, stream, [=](unsigned index) { run(work, index); });
}

}  // namespace model

void cuferry::enable_kernels() { detail::registered_kernels() = &model::host_kernels; }
