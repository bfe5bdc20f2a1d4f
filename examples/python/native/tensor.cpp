#include "tensor.hpp"

#include <nanobind/stl/string.h>

namespace binding {
namespace {

imported view_class("cuferry._view", "View");

}  // namespace

std::string tensor_name::text() const {
  if (given.is_valid()) return nb::cast<std::string>(given);
  return position ? role + (" " + std::to_string(*position)) : role;
}

tensor tensor::from_view(nb::handle view) {
  tensor made;
  made.name.given = view.attr("name");
  made.owner = nb::borrow(view);
  made.dtype = view.attr("dtype");
  made.item_bytes = nb::cast<std::size_t>(made.dtype.attr("itemsize"));
  made.data = nb::cast<address>(view.attr("address"));
  const nb::object shape = view.attr("shape");
  const nb::object strides = view.attr("strides");
  made.axes.resize(nb::len(shape));
  for (std::size_t i = 0; i < made.axes.size(); ++i) {
    made.axes[i] = {nb::cast<std::size_t>(shape[i]), nb::cast<std::ptrdiff_t>(strides[i])};
  }
  const nb::object number = view.attr("device");
  made.device = number.is_none() ? host : nb::cast<int>(number);
  made.writable = nb::cast<bool>(view.attr("writable"));
  return made;
}

nb::object tensor::to_view() const {
  nb::list shape;
  nb::list strides;
  for (const auto& [extent, stride] : axes) {
    shape.append(extent);
    strides.append(stride);
  }
  const nb::object held = memory.is_valid() ? nb::make_tuple(owner, memory) : owner;
  return view_class(name.text(), held, data, on_host() ? nb::none() : nb::cast(device), dtype,
                    nb::tuple(shape), nb::tuple(strides), writable);
}

std::size_t tensor::bytes_from(std::size_t first) const {
  std::size_t total = item_bytes;
  for (std::size_t i = first; i < axes.size(); ++i) total *= axes[i].extent;
  return total;
}

bool tensor::is_contiguous_from(std::size_t first) const {
  std::size_t packed = item_bytes;
  for (std::size_t i = axes.size(); i-- > first;) {
    if (axes[i].extent > 1 && axes[i].stride != static_cast<std::ptrdiff_t>(packed)) return false;
    packed *= axes[i].extent;
  }
  return true;
}

std::pair<address, address> tensor::bounds() const {
  address low = data;
  address high = data + item_bytes;
  for (const auto& [extent, stride] : axes) {
    (stride < 0 ? low : high) += (extent - 1) * static_cast<address>(stride);
  }
  return {low, high};
}

const tensor* copy_pair::leader() const {
  const tensor* first = nullptr;
  for_each_tensor([&](const tensor& each) {
    if (first == nullptr && !each.on_host()) first = &each;
  });
  return first;
}

}  // namespace binding
