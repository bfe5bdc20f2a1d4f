#pragma once

// What the preloaded library tells the engine library of one driver call.
//
// The preloaded library is in every process under cuferry-run, so it is tiny and needs only libc.
// It loads the engine library, which holds cuferry, at the first copy that is worth a closer look.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <cstdint>

#include "settings.hpp"

namespace run {

inline std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

/// What a call says that one of its sides is.
enum class stated_kind { unified, host, device, array };

struct side {
  stated_kind kind;
  std::uintptr_t address;
  std::size_t row_pitch = 0;
  std::size_t plane_pitch = 0;
};

/// When the driver may touch a piece's memory. Only the pieces of a batch call can choose.
enum class access_order { usual, stream, during_call, any };

/// A box of bytes to copy. A contiguous range is a box of one row.
struct piece {
  [[nodiscard]] std::size_t rows() const { return height * depth; }
  [[nodiscard]] std::size_t bytes() const { return width * rows(); }

  side dst;
  side src;
  std::size_t width;
  std::size_t height = 1;
  std::size_t depth = 1;
  access_order order = access_order::usual;
  /// False for arguments that the driver might refuse, or that mean something unknown to us.
  bool is_ordinary = true;
};

/// The driver finishes a smaller copy before a worker could join in.
inline constexpr std::size_t least_cost = std::size_t{512} << 10;

/// About how many contiguous bytes the driver would copy in the time that it takes for the piece.
inline std::size_t cost_of(const piece& part) {
  constexpr std::size_t piece_cost = std::size_t{16} << 10;
  constexpr std::size_t row_cost = 128;
  return part.bytes() + (part.rows() - 1) * row_cost +
         (part.order != access_order::usual ? piece_cost : 0);
}

struct request {
  CUstream stream;  ///< Never null, so that it tells the two kinds of default stream apart.
  bool is_async;
  bool is_small;      ///< Its pieces together cost less than `least_cost`.
  std::size_t count;  ///< At least one.

  // These two functions take `call`.
  const void* call;
  piece (*piece_at)(const void* call, std::size_t index);
  CUresult (*pass_to_driver)(const void* call);
};

/// Carries out a request, with cuferry or with the driver, and gives the call's result.
using request_handler = CUresult (*)(const request&);

}  // namespace run

/// The engine library's one export, which a process calls once. It gives null if it can't start.
/// `find` is the driver's own function, through which the engine makes all its CUDA calls.
extern "C" __attribute__((visibility("default"))) run::request_handler cuferry_run_start(
    const run::settings& chosen, PFN_cuGetProcAddress_v12000 find);
