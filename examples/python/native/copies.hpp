#pragma once

#include "common.hpp"

namespace binding {

/// Adds the copies between tensors, and `rows`.
void define_copies(nb::module_& module);

}  // namespace binding
