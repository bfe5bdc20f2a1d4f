#pragma once

// Borrows tensors through DLPack.

#include <dlpack/dlpack.h>

#include "tensor.hpp"

namespace binding {

/// The C exchange table of a Python type. Null if it has none of the header's major version.
const DLPackExchangeAPI* exchange_table_of(nb::handle type);

/// Borrows `object` through its type's table, with its framework's current stream.
tensor borrow_by_table(const DLPackExchangeAPI& table, nb::handle object, const tensor_name& name);

/// Whether `dtype` is the very object that stands for one of DLPack's types.
bool is_dlpack_dtype(nb::handle dtype);

/// Adds `read_capsule`, for the producers that have only `__dlpack__`.
void define_dlpack(nb::module_& module);

}  // namespace binding
