#pragma once

// What must hold before any byte moves. Each function needs the GIL, and raises if it finds fault.

#include <optional>
#include <vector>

#include "tensor.hpp"

namespace binding {

/// Each stride must step over all that the smaller ones reach.
void require_distinct_elements(const tensor& dst);

/// The sides must have one shape and, unless the call `converts` and a GPU takes part, one dtype.
/// If there are indices, they must be a packed list of integers, and the rows must be packed too.
void require_match(const copy_pair& pair, bool converts);

/// No destination may share a byte with any other tensor. A table counts as a whole, except that
/// one pair may pick from it on both sides.
void require_apart(const std::vector<copy_pair>& pairs);

/// Each index must lie within its table, if the indices are on the host.
void require_indices_in_range(const side& picked);

/// The C API's name for the type of a tensor's elements, if it has one.
std::optional<int> number_type_of(const tensor& numbers);

}  // namespace binding
