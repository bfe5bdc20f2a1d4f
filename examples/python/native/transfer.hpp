#pragma once

// The Python class `Transfer`.

#include <vector>

#include "common.hpp"

namespace binding {

/// Wraps a running transfer in a Python `Transfer`. The caller must hold the GIL.
///
/// `keep_alive` is held until the transfer has ended, even if Python drops the result, and is then
/// released on any Python thread. If `is_save`, the interpreter does not exit before that. A
/// failure that no `wait()` raises is printed to stderr.
nb::object make_transfer(cuferry::transfer started, nb::object keep_alive, bool is_save);

/// The same for several transfers, which have ended when each of them has.
nb::object make_transfer(std::vector<cuferry::transfer> parts, nb::object keep_alive, bool is_save);

void define_transfer(nb::module_& module);

}  // namespace binding
