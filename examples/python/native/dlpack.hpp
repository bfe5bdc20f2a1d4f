#pragma once

// Reads DLPack capsules. `nanobind::ndarray` doesn't tell whether a capsule had a read-only flag.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <vector>

namespace binding {

/// DLPack's `DLManagedTensorVersioned`. The unversioned struct starts with its tensor.
struct versioned_tensor {
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t is_copy = 2;

  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(versioned_tensor*);
  std::uint64_t flags;
  nanobind::dlpack::dltensor tensor;
};

/// What a capsule says. The capsule is not consumed, so it keeps the memory alive and frees it.
struct tensor_info {
  explicit tensor_info(const nanobind::capsule& capsule) {
    PyObject* const object = capsule.ptr();
    if (PyCapsule_IsValid(object, "dltensor") != 0) {
      read(*static_cast<const nanobind::dlpack::dltensor*>(capsule.data()));
      return;
    }
    if (PyCapsule_IsValid(object, "dltensor_versioned") == 0) {
      throw nanobind::buffer_error("__dlpack__ returned a capsule that holds no tensor");
    }
    const auto& managed = *static_cast<const versioned_tensor*>(capsule.data());
    if (managed.major != 1) throw nanobind::buffer_error("only DLPack 0 and 1 are supported");
    versioned = true;
    // A write to a copy would be lost.
    read_only = (managed.flags & (versioned_tensor::read_only | versioned_tensor::is_copy)) != 0;
    read(managed.tensor);
  }

  std::uintptr_t address = 0;
  int code = 0;
  int bits = 0;
  int lanes = 0;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In bytes.
  bool versioned = false;
  bool read_only = false;

 private:
  void read(const nanobind::dlpack::dltensor& tensor) {
    address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
    code = tensor.dtype.code;
    bits = tensor.dtype.bits;
    lanes = tensor.dtype.lanes;
    shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    strides.resize(shape.size());
    const auto item_bytes = std::uint64_t{tensor.dtype.bits} * tensor.dtype.lanes / 8U;
    std::uint64_t packed = 1;
    for (auto i = shape.size(); i-- > 0;) {
      const auto elements =
          tensor.strides != nullptr ? static_cast<std::uint64_t>(tensor.strides[i]) : packed;
      // CuPy divides a negative stride by the item size as unsigned. Wrapping around undoes that.
      strides[i] = static_cast<std::int64_t>(elements * item_bytes);
      packed *= static_cast<std::uint64_t>(shape[i]);
    }
  }
};

}  // namespace binding
