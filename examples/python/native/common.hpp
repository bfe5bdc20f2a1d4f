#pragma once

// What all parts of the module share. Python passes pointers and streams as integers.

#include <cuferry/cuferry.hpp>

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <utility>

#include "gil.hpp"

namespace binding {

namespace nb = nanobind;

using address = std::uintptr_t;

inline void* pointer(address value) {
  return reinterpret_cast<void*>(value);  // NOLINT(performance-no-int-to-ptr)
}

/// The default policy for a stream. Zero is the legacy default stream.
inline cuferry::policy on(address stream) {
  return cuferry::on(static_cast<cudaStream_t>(pointer(stream)));
}

/// Throws the failure of a CUDA runtime call, which was made for `action`.
inline void check(cudaError_t status, const std::string& action) {
  if (status == cudaSuccess) return;
  throw cuferry::error(status, cuferry::cuda_category(), "cuferry: " + action);
}

/// An attribute of a Python module, which is imported on first use and then never released.
///
/// Only the GIL guards it. The guard of a function's static variable could deadlock, because an
/// import lets other threads run.
class imported {
 public:
  constexpr imported(const char* module, const char* name) : module_(module), name_(name) {}

  nb::handle get() {
    if (object_ == nullptr) {
      object_ = nb::getattr(nb::module_::import_(module_), name_).release().ptr();
    }
    return object_;
  }

  template <class... Arguments>
  nb::object operator()(Arguments&&... arguments) {
    return or_sleep_at_exit([&] { return get()(std::forward<Arguments>(arguments)...); });
  }

 private:
  const char* module_;
  const char* name_;
  PyObject* object_ = nullptr;
};

}  // namespace binding
