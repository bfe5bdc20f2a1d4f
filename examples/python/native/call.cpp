#include "call.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "checks.hpp"
#include "dlpack.hpp"

namespace binding {
namespace {

imported ndarray_class("numpy", "ndarray");
imported streams_class("cuferry._streams", "Streams");
imported borrow_other("cuferry._borrow", "borrow");
imported resolved_tensor("cuferry._torch", "resolved");
imported wait_for_pinned_tensors("cuferry._torch", "wait_for_pinned");
imported torch_tensor_behind("cuferry._torch", "tensor_behind");
imported increment_versions("cuferry._torch", "mark_written");

/// An interned string that is never released. Looking an attribute up by one allocates nothing.
nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

/// What the fast path needs of PyTorch. It is never released.
struct torch_types {
  nb::handle tensor;
  nb::handle parameter;
  const DLPackExchangeAPI* table = nullptr;
};

/// Null while the program has not imported PyTorch.
const torch_types* loaded_torch() {
  static torch_types found;
  if (found.tensor.is_valid()) return &found;
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  // Another thread may be in the middle of the import.
  if (!torch.is_valid() || !nb::hasattr(torch, "nn")) return nullptr;
  nb::object tensor_class = torch.attr("Tensor");
  nb::object parameter_class = torch.attr("nn").attr("Parameter");
  const DLPackExchangeAPI* const table = exchange_table_of(tensor_class);
  found = {tensor_class.release(), parameter_class.release(), table};
  return &found;
}

nb::object call_method(nb::handle object, nb::handle name) {
  PyObject* const result = PyObject_CallMethodNoArgs(object.ptr(), name.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Whether a PyTorch tensor's values are those in its memory. DLPack would not tell.
bool is_plain_torch_tensor(nb::handle object, const torch_types& torch) {
  static const nb::handle is_neg = interned("is_neg");
  static const nb::handle is_conj = interned("is_conj");
  return (object.type().is(torch.tensor) || object.type().is(torch.parameter)) &&
         call_method(object, is_neg).is(Py_False) && call_method(object, is_conj).is(Py_False);
}

/// Borrows a NumPy array if nothing about it needs a closer look.
std::optional<tensor> borrow_plain_array(nb::handle array, const tensor_name& name) {
  static const nb::handle dtype_name = interned("dtype");
  tensor made;
  made.dtype = nb::getattr(array, dtype_name);
  if (!is_dlpack_dtype(made.dtype)) return std::nullopt;
  // NumPy has no format for bfloat16, so none is asked for.
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held(&buffer, PyBuffer_Release);
  made.name = name;
  made.owner = nb::borrow(array);
  made.item_bytes = static_cast<std::size_t>(buffer.itemsize);
  made.data = reinterpret_cast<address>(buffer.buf);
  made.axes.resize(static_cast<std::size_t>(buffer.ndim));
  for (std::size_t i = 0; i < made.axes.size(); ++i) {
    made.axes[i] = {static_cast<std::size_t>(buffer.shape[i]), buffer.strides[i]};
  }
  made.writable = buffer.readonly == 0;
  return made;
}

/// Whether the process sees one GPU. Call it only once CUDA has started.
bool has_one_device() {
  static const bool one = [] {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count == 1;
  }();
  return one;
}

/// A `call` for Python code, which uses the views after `wait`, on streams of its own.
class borrower {
 public:
  nb::object source(nb::handle object, const nb::str& name) {
    return lend(call_.source(object, {"", {}, name}));
  }

  nb::object destination(nb::handle object, const nb::str& name) {
    return lend(call_.destination(object, {"", {}, name}));
  }

  void wait() {
    for (const tensor& each : one_for_each_stream_) {
      const released_gil without_gil;
      wait_for_earlier_work(each);
    }
    call_.wait_for_pinned();
    call_.mark_written();
  }

  nb::object streams() { return nb::borrow(call_.streams()); }

 private:
  nb::object lend(const tensor& borrowed) {
    const auto has_same_stream = [&](const tensor& other) {
      return other.device == borrowed.device && other.stream == borrowed.stream;
    };
    if (borrowed.on_host()) {
      call_.note_host_tensor(borrowed, nullptr);
    } else if (borrowed.bytes() != 0 && std::none_of(one_for_each_stream_.begin(),
                                                     one_for_each_stream_.end(), has_same_stream)) {
      one_for_each_stream_.push_back(borrowed);
    }
    return borrowed.to_view();
  }

  call call_{true};
  std::deque<tensor> one_for_each_stream_;
};

}  // namespace

tensor call::destination(nb::handle object, const tensor_name& name) {
  tensor made = borrow(object, name, true);
  if (!made.writable) throw nb::value_error((name.text() + " is read-only").c_str());
  require_distinct_elements(made);
  return made;
}

tensor call::borrow(nb::handle object, const tensor_name& name, bool write) {
  if (object.type().is(ndarray_class.get())) {
    std::optional<tensor> made = borrow_plain_array(object, name);
    return made ? std::move(*made) : borrow_in_python(object, name, write);
  }
  const torch_types* const torch = loaded_torch();
  if (torch != nullptr &&
      PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor.ptr())) != 0) {
    return borrow_torch(object, name, write);
  }
  const DLPackExchangeAPI* const table = exchange_table_of(object.type());
  return table != nullptr ? borrow_by_table(*table, object, name)
                          : borrow_in_python(object, name, write);
}

tensor call::borrow_torch(nb::handle object, const tensor_name& name, bool write) {
  static const nb::handle untyped_storage = interned("untyped_storage");
  const torch_types& torch = *loaded_torch();
  const nb::object plain = is_plain_torch_tensor(object, torch)
                               ? nb::borrow(object)
                               : resolved_tensor(object, name.text().c_str(), write);
  tensor made = torch.table != nullptr ? borrow_by_table(*torch.table, plain, name)
                                       : borrow_in_python(plain, name, write);
  made.from_torch = true;
  if (torch.table == nullptr) made.memory = std::exchange(made.owner, plain);
  if (outlives_return_)
    made.memory = nb::make_tuple(made.memory, call_method(plain, untyped_storage));
  if (write) torch_destinations_.append(object);
  return made;
}

tensor call::borrow_in_python(nb::handle object, const tensor_name& name, bool write) {
  const nb::object view_and_stream = borrow_other(object, name.text().c_str(), write, streams());
  tensor made = tensor::from_view(view_and_stream[0]);
  made.stream = nb::cast<address>(view_and_stream[1]);
  return made;
}

void call::note_host_tensor(const tensor& borrowed, const tensor* leader) {
  const int followed = leader != nullptr && leader->from_torch ? leader->device : host;
  if (loaded_torch() == nullptr || (followed != host && has_one_device())) return;
  const nb::object found =
      borrowed.from_torch ? borrowed.owner : torch_tensor_behind(borrowed.owner);
  if (!found.is_none()) host_tensors_[followed].append(found);
}

void call::wait_for_pinned() {
  for (const auto& [followed, tensors] : host_tensors_) wait_for_pinned_tensors(tensors, followed);
}

void call::mark_written() {
  if (nb::len(torch_destinations_) != 0) increment_versions(torch_destinations_);
}

nb::handle call::streams() {
  if (!streams_.is_valid()) streams_ = streams_class();
  return streams_;
}

void call::abandon() {
  if (streams_.is_valid()) streams_.attr("abandon")();
}

void wait_for_earlier_work(const tensor& on_device) {
  // A blocking copy follows the stream's work. Unlike cudaStreamSynchronize, it finds the default
  // stream of the tensor's own GPU, and can't break another thread's graph capture.
  char byte = 0;
  cuferry::memcpy(&byte, pointer(on_device.data), 1, on(on_device.stream));
}

void define_call(nb::module_& module) {
  nb::class_<borrower>(module, "Borrower")
      .def(nb::init<>())
      .def("source", &borrower::source, nb::arg().none(), nb::arg())
      .def("destination", &borrower::destination, nb::arg().none(), nb::arg())
      .def("wait", &borrower::wait)
      .def_prop_ro("streams", &borrower::streams);
}

}  // namespace binding
