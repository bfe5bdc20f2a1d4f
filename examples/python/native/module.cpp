// cuferry's calls on raw addresses. The Python layer checks them, and keeps their memory alive.

#include <cuferry/cuferry.hpp>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <future>
#include <memory>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "dlpack.hpp"

namespace binding {
namespace {

namespace nb = nanobind;

using address = std::uintptr_t;
using sizes = std::vector<std::size_t>;
using piece_list = std::vector<std::tuple<address, address, std::size_t>>;
using entry_list = std::vector<std::tuple<address, std::uint64_t, std::size_t>>;

void* pointer(address value) {
  return reinterpret_cast<void*>(value);  // NOLINT(performance-no-int-to-ptr)
}

cuferry::policy on(address stream) {
  return cuferry::on(static_cast<cudaStream_t>(pointer(stream)));
}

void check(cudaError_t status, const std::string& action) {
  if (status == cudaSuccess) return;
  throw cuferry::error(status, cuferry::cuda_category(), "cuferry: " + action);
}

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the current device");
  return device;
}

void prepare(int device) { cuferry::default_engine(device).prepare(); }

address create_stream(int device) {
  // On this thread, going back to the previous device could start a context there.
  auto created = std::async(std::launch::async, [device] {
    cudaStream_t stream = nullptr;
    check(cudaSetDevice(device), "choosing device " + std::to_string(device));
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return stream;
  });
  return reinterpret_cast<address>(created.get());
}

void wait(address stream) {
  // A blocking copy follows the stream's work. Unlike cudaStreamSynchronize, it starts no context
  // for a thread that has none, and can't break another thread's graph capture.
  const char from = 0;
  char to = 0;
  cuferry::memcpy(&to, &from, 1, on(stream));
}

void copy(address src, const std::vector<std::ptrdiff_t>& src_strides, address dst,
          const std::vector<std::ptrdiff_t>& dst_strides, const sizes& extents, address stream) {
  std::vector<cuferry_dimension> dimensions;
  dimensions.reserve(extents.size());
  for (std::size_t r = 0; r < extents.size(); ++r) {
    dimensions.push_back({extents[r], dst_strides.at(r), src_strides.at(r)});
  }
  // A framework would load a kernel of its own for such a copy.
  cuferry_options options = on(stream).load_kernels().options();
  options.call_name = "copy";
  cuferry::throw_on_error(cuferry_copy_strided(pointer(dst), pointer(src), 1, dimensions.data(),
                                               dimensions.size(), &options, nullptr));
}

void copy_batch(const piece_list& pieces, bool from_host, bool to_host, address stream) {
  std::vector<cuferry::segment> segments;
  segments.reserve(pieces.size());
  for (const auto& [src, dst, bytes] : pieces) {
    segments.push_back({pointer(dst), pointer(src), bytes});
  }
  cudaMemcpyKind kind = cudaMemcpyDefault;
  if (from_host != to_host) kind = from_host ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
  cuferry::memcpy_batch(segments, on(stream), kind);
}

std::vector<cuferry::file_entry> file_entries(const entry_list& entries) {
  std::vector<cuferry::file_entry> result;
  result.reserve(entries.size());
  for (const auto& [data, offset, bytes] : entries) {
    result.push_back({pointer(data), offset, bytes});
  }
  return result;
}

void write_file(const std::filesystem::path& path, const entry_list& entries, bool sync,
                address stream) {
  cuferry::file_options options;
  options.sync = sync;
  cuferry::write_file(path, file_entries(entries), on(stream), options);
}

void read_file(int descriptor, const entry_list& entries, address stream) {
  cuferry::read_file(descriptor, file_entries(entries), on(stream));
}

nb::ndarray<nb::numpy, std::uint8_t> allocate(std::size_t bytes) {
  using block = cuferry::host_array<std::uint8_t>;
  auto memory = std::make_unique<block>(bytes);
  const nb::capsule owner(memory.get(),
                          [](void* owned) noexcept { delete static_cast<block*>(owned); });
  return {memory.release()->data(), {bytes}, owner};
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const cuferry::error& failure) {
    // The text may hold a path, which need not be UTF-8.
    const nb::object text = nb::steal(PyUnicode_DecodeFSDefault(failure.what()));
    if (!text.is_valid()) return;
    const std::error_code code = failure.code();
    if (code.category() == cuferry::cuda_category()) {
      PyErr_SetObject(PyExc_RuntimeError, text.ptr());
    } else if (code == std::errc::invalid_argument) {
      PyErr_SetObject(PyExc_ValueError, text.ptr());
    } else if (code == std::errc::not_enough_memory) {
      PyErr_SetObject(PyExc_MemoryError, text.ptr());
    } else {
      // From these arguments, Python picks the subclass.
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(code.value(), text).ptr());
    }
  }
}

void define(nb::module_& module) {
  cuferry::enable_kernels();
  nb::register_exception_translator(translate);

  nb::class_<tensor_info>(module, "TensorInfo")
      .def(nb::init<const nb::capsule&>())
      .def_ro("address", &tensor_info::address)
      .def_ro("code", &tensor_info::code)
      .def_ro("bits", &tensor_info::bits)
      .def_ro("lanes", &tensor_info::lanes)
      .def_ro("shape", &tensor_info::shape)
      .def_ro("strides", &tensor_info::strides)
      .def_ro("versioned", &tensor_info::versioned)
      .def_ro("read_only", &tensor_info::read_only);
  module.def("allocate", allocate);

  // Any CUDA call can wait for another thread's, so none of them holds the GIL.
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  module.def("current_device", current_device, without_gil);
  module.def("prepare", prepare, without_gil);
  module.def("create_stream", create_stream, without_gil);
  module.def("wait", wait, without_gil);
  module.def("copy", copy, without_gil);
  module.def("copy_batch", copy_batch, without_gil);
  module.def("write_file", write_file, without_gil);
  module.def("read_file", read_file, without_gil);
}

}  // namespace
}  // namespace binding

NB_MODULE(_native, module) { binding::define(module); }
