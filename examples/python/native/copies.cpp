#include "copies.hpp"

#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "call.hpp"
#include "checks.hpp"
#include "move.hpp"
#include "transfer.hpp"

namespace binding {
namespace {

imported rows_class("cuferry._rows", "Rows");

/// One public copy, from borrowing its tensors until its last transfer has ended.
class copy_call {
 public:
  explicit copy_call(const move_mode& mode) : mode_(mode), call_(mode.is_async) {}

  /// Copies one pair. Returns the transfers that may still be running.
  std::vector<cuferry::transfer> run(nb::handle src, nb::handle dst) {
    return run_after([&] { add(src, {"the source"}, dst, {"the destination"}); });
  }

  std::vector<cuferry::transfer> run(nb::handle pairs) {
    // A generator may enqueue work on a tensor that it has yielded already.
    const nb::tuple listed(pairs);
    return run_after([&] {
      pairs_.reserve(listed.size());
      for (std::size_t i = 0; i < listed.size(); ++i) {
        const nb::tuple pair = as_pair(listed[i], i);
        add(pair[0], {"source", i}, pair[1], {"destination", i});
      }
    });
  }

 private:
  static nb::tuple as_pair(nb::handle item, std::size_t position) {
    // A tensor with two rows could be unpacked too, but is surely a mistake.
    if ((nb::isinstance<nb::tuple>(item) || nb::isinstance<nb::list>(item)) && nb::len(item) == 2) {
      return nb::tuple(item);
    }
    nb::raise_type_error("pair %zu is not a tuple or list of a source and a destination", position);
  }

  void add(nb::handle src, const tensor_name& src_name, nb::handle dst,
           const tensor_name& dst_name) {
    pairs_.push_back({borrow(src, src_name, false), borrow(dst, dst_name, true)});
    require_match(pairs_.back(), mode_.converts);
  }

  side borrow(nb::handle object, const tensor_name& name, bool write) {
    const auto elements = [&](nb::handle given) {
      return write ? call_.destination(given, name) : call_.source(given, name);
    };
    if (!object.type().is(rows_class.get())) return {elements(object)};
    const tensor_name of_indices{"", {}, nb::str(("the indices of " + name.text()).c_str())};
    return {elements(object.attr("table")), call_.source(object.attr("indices"), of_indices)};
  }

  template <class AddPairs>
  std::vector<cuferry::transfer> run_after(AddPairs add_pairs) {
    try {
      add_pairs();
      require_apart(pairs_);
      for (const copy_pair& pair : pairs_) note_host_tensors(pair);
      call_.wait_for_pinned();
      for (const copy_pair& pair : pairs_) {
        require_indices_in_range(pair.src);
        require_indices_in_range(pair.dst);
      }
      call_.mark_written();
      return move(pairs_, mode_);
    } catch (const std::exception&) {
      call_.abandon();
      throw;
    }
  }

  void note_host_tensors(const copy_pair& pair) {
    for (const side* each : {&pair.src, &pair.dst}) {
      if (each->elements.on_host()) call_.note_host_tensor(each->elements, pair.leader());
      // Indices on the host are read during the call, and not in the stream's order.
      if (each->indices && each->indices->on_host())
        call_.note_host_tensor(*each->indices, nullptr);
    }
  }

  move_mode mode_;
  call call_;
  std::vector<copy_pair> pairs_;
};

template <class... Arguments>
nb::object start(const char* name, Arguments... arguments) {
  auto made = std::make_unique<copy_call>(move_mode{name, true});
  nb::capsule keep_alive(made.get(),
                         [](void* held) noexcept { delete static_cast<copy_call*>(held); });
  std::vector<cuferry::transfer> parts = made.release()->run(arguments...);
  return make_transfer(std::move(parts), std::move(keep_alive), false);
}

void copy(nb::handle src, nb::handle dst) { copy_call({"copy"}).run(src, dst); }
void copy_batch(nb::handle pairs) { copy_call({"copy_batch"}).run(pairs); }
void convert_batch(nb::handle pairs) { copy_call({"to", false, true}).run(pairs); }

nb::object copy_async(nb::handle src, nb::handle dst) { return start("copy_async", src, dst); }
nb::object copy_batch_async(nb::handle pairs) { return start("copy_batch_async", pairs); }

/// Moves pairs of views, with no checks, on a call's own `Streams`.
void move_views(const nb::iterable& view_pairs, nb::handle streams) {
  const auto side_of = [&](nb::handle view) {
    side made{tensor::from_view(view)};
    tensor& elements = made.elements;
    if (!elements.on_host())
      elements.stream = nb::cast<address>(streams.attr("on")(elements.device));
    return made;
  };
  std::vector<copy_pair> pairs;
  for (const nb::handle pair : view_pairs) pairs.push_back({side_of(pair[0]), side_of(pair[1])});
  move(pairs, {"copy"});
}

}  // namespace

void define_copies(nb::module_& module) {
  const auto src = nb::arg("src").none();
  const auto dst = nb::arg("dst").none();
  const auto pairs = nb::arg("pairs");
  module.def("copy", copy, src, dst,
             "Copies `src` into `dst`. Each may be on the host or a GPU, and have any strides.\n\n"
             "Raises `ValueError` if the shapes differ, `dst` is read-only or the two overlap,\n"
             "and `TypeError` if the dtypes differ. Nothing is written then.");
  module.def("copy_batch", copy_batch, pairs,
             "Does a `copy` for each `(src, dst)`, in any order and much faster than a loop.\n\n"
             "Raises as `copy` does, and also if one pair writes what another reads or writes.\n"
             "The error names the pair, and no pair is written.");
  module.def("copy_async", copy_async, src, dst,
             "Enqueues a `copy` on the framework's current stream, and returns its `Transfer`.\n\n"
             "Later work on that stream sees the result. On the host, leave the source unchanged\n"
             "and the destination unread until the transfer has ended.");
  module.def("copy_batch_async", copy_batch_async, pairs,
             "Enqueues a `copy_batch` as `copy_async` does, and returns one `Transfer`.");
  module.def("convert_batch", convert_batch, pairs);
  module.def("move", move_views);
}

}  // namespace binding
