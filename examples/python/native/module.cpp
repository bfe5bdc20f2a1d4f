// The module's entry point, and its calls on engines, streams and host memory.

#include <cuferry/detail/cuda/pointer.hpp>

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <system_error>

#include "call.hpp"
#include "common.hpp"
#include "copies.hpp"
#include "dlpack.hpp"
#include "files.hpp"
#include "transfer.hpp"

namespace binding {
namespace {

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

/// The GPU that should copy the memory at `data`, or nothing if that is the host's.
std::optional<int> device_at(address data) {
  // Unlike cudaPointerGetAttributes, this starts no context for a thread that has none.
  const cuferry::detail::allocation found = cuferry::detail::allocation_at(pointer(data));
  if (found.kind == cuferry::detail::memory_kind::managed) return current_device();
  return found.device >= 0 ? std::optional(found.device) : std::nullopt;
}

void configure(int workers, std::optional<std::size_t> staging_bytes,
               std::optional<std::size_t> stream_staging_bytes, std::size_t file_buffer_bytes,
               bool low_latency) {
  cuferry::config settings;
  settings.workers = workers;
  settings.staging_bytes = staging_bytes.value_or(settings.staging_bytes);
  settings.stream_staging_bytes = stream_staging_bytes.value_or(settings.stream_staging_bytes);
  settings.file_buffer_bytes = file_buffer_bytes;
  settings.low_latency = low_latency;
  cuferry::set_default_config(settings);
}

nb::dict stats(int device) {
  const cuferry::statistics totals = [device] {
    const released_gil without_gil;
    return cuferry::default_engine(device).stats();
  }();
  nb::dict named;
  named["staged_copies"] = totals.staged_copies;
  named["staged_bytes"] = totals.staged_bytes;
  named["direct_copies"] = totals.direct_copies;
  named["direct_bytes"] = totals.direct_bytes;
  named["kernel_copies"] = totals.kernel_copies;
  named["fallbacks"] = totals.fallbacks;
  named["pinned_bytes"] = totals.pinned_bytes;
  named["workers"] = totals.workers;
  return named;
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
  // A transfer that still runs at exit keeps its objects on purpose.
  nb::set_leak_warnings(false);

  define_call(module);
  define_copies(module);
  define_dlpack(module);
  define_files(module);
  define_transfer(module);
  module.attr("version") =
      nb::str("{}.{}.{}")
          .format(CUFERRY_VERSION_MAJOR, CUFERRY_VERSION_MINOR, CUFERRY_VERSION_PATCH);
  module.def("allocate", allocate);
  module.def("configure", configure, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
             nb::arg());
  module.def("stats", stats);

  // Any CUDA call can wait for another thread's, so none of them holds the GIL.
  const nb::call_guard<released_gil> without_gil;
  module.def("current_device", current_device, without_gil);
  module.def("device_at", device_at, without_gil);
  module.def("prepare", prepare, without_gil);
  module.def("create_stream", create_stream, without_gil);
  module.def("wait", wait, without_gil);
}

}  // namespace
}  // namespace binding

NB_MODULE(_native, module) { binding::define(module); }
