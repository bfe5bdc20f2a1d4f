#pragma once

#include <vector>

#include "tensor.hpp"

namespace binding {

/// How the pairs of one call move.
struct move_mode {
  const char* name;  ///< Of the public call, for errors.
  bool is_async = false;
  bool converts = false;  ///< Whether a pair whose dtypes differ is converted.
};

/// Moves pairs that have passed the checks, each on the stream of its leader. The caller holds the
/// GIL, which is released meanwhile.
///
/// Pairs that have no gaps, and the same layout on both sides, are one batch for each stream and
/// direction. Returns the transfers that may still be running, of which a blocking call has none.
std::vector<cuferry::transfer> move(const std::vector<copy_pair>& pairs, const move_mode& mode);

}  // namespace binding
