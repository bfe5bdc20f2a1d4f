#pragma once

#include <nanobind/nanobind.h>

namespace binding {

/// Adds the calls that move bytes between files and raw addresses to `module`.
void define_files(nanobind::module_& module);

}  // namespace binding
