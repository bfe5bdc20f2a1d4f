#pragma once

#include <map>

#include "tensor.hpp"

namespace binding {

/// Borrows one call's tensors from their frameworks, and tells the frameworks what they must know.
/// It needs the GIL.
///
/// Tensors with a DLPack exchange table and plain NumPy arrays are borrowed here. Any other kind
/// needs several Python calls anyway, so `_borrow.py` does that.
class call {
 public:
  /// If `outlives_return`, the program can give a PyTorch tensor other memory while the call still
  /// uses the old one, so the call holds that too.
  explicit call(bool outlives_return) : outlives_return_(outlives_return) {}

  tensor source(nb::handle object, const tensor_name& name) { return borrow(object, name, false); }

  /// Raises if the tensor is read-only, or holds a byte twice.
  tensor destination(nb::handle object, const tensor_name& name);

  /// Notes a host tensor, in case it is PyTorch's pinned memory, which a `non_blocking` copy on any
  /// GPU may be using. Unless `leader` is null, the tensor is used only in that one's stream.
  void note_host_tensor(const tensor& borrowed, const tensor* leader);

  /// Waits for the `non_blocking` copies that may be using the noted tensors.
  void wait_for_pinned();

  /// Lets autograd notice if a backward pass needed the destinations' old values.
  void mark_written();

  /// The `Streams` for tensors whose framework has no current stream.
  nb::handle streams();

  /// For a call that failed, and whose own streams may still be waiting for a framework.
  void abandon();

 private:
  tensor borrow(nb::handle object, const tensor_name& name, bool write);
  tensor borrow_torch(nb::handle object, const tensor_name& name, bool write);
  tensor borrow_in_python(nb::handle object, const tensor_name& name, bool write);

  bool outlives_return_;
  nb::object streams_;
  nb::list torch_destinations_;
  /// By the GPU whose current stream the call follows for them anyway, or else under `host`.
  std::map<int, nb::list> host_tensors_;
};

/// Waits for the earlier work on a device tensor that isn't empty. Call it without the GIL.
void wait_for_earlier_work(const tensor& on_device);

/// Adds the class `Borrower`, through which Python code borrows tensors as views.
void define_call(nb::module_& module);

}  // namespace binding
