#include "move.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "call.hpp"
#include "checks.hpp"

namespace binding {
namespace {

imported copy_on_host("cuferry._move", "copy_on_host");

/// A pair that goes through one of the library's shapes, with what Python had to tell about it.
struct shaped_pair {
  const copy_pair* pair;
  /// The number types of the indices if there are any, and otherwise those of a conversion.
  std::optional<int> src_type{};
  std::optional<int> dst_type{};
};

/// The pieces that go one way on one stream.
struct batch {
  int device;
  address stream;
  cudaMemcpyKind kind;
  std::vector<cuferry_segment> pieces{};
};

bool is_empty(const copy_pair& pair) {
  const side& dst = pair.dst;
  return dst.elements.bytes() == 0 || (dst.indices && dst.extent(0) == 0);
}

/// Whether both sides fill one range each, in the same order, as two `channels_last` tensors do.
bool is_one_piece(const tensor& src, const tensor& dst) {
  for (std::size_t i = 0; i < src.axes.size(); ++i) {
    if (src.axes[i].extent > 1 && src.axes[i].stride != dst.axes[i].stride) return false;
  }
  // A destination holds no byte twice, so this leaves no room for a gap.
  const auto [low, high] = dst.bounds();
  return high - low == dst.bytes();
}

bool shares_stream(const tensor& each, const tensor& leader) {
  return each.on_host() || each.bytes() == 0 ||
         (each.device == leader.device && each.stream == leader.stream);
}

bool has_one_stream(const copy_pair& pair, const tensor& leader) {
  bool one = true;
  pair.for_each_tensor([&](const tensor& each) { one = one && shares_stream(each, leader); });
  return one;
}

cudaMemcpyKind kind_of(const tensor& src, const tensor& dst) {
  if (src.on_host() == dst.on_host()) return cudaMemcpyDefault;
  return src.on_host() ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
}

cuferry_rows rows_of(const side& given, std::optional<int> index_type) {
  const tensor& table = given.elements;
  const auto [count, stride] = table.axes.front();
  // An axis of one element may have any stride.
  const std::size_t pitch = count > 1 ? static_cast<std::size_t>(stride) : table.bytes_from(1);
  return {pointer(table.data), pitch, given.indices ? pointer(given.indices->data) : nullptr,
          index_type.value_or(0), count};
}

std::vector<cuferry_dimension> dimensions_of(const tensor& src, const tensor& dst) {
  std::vector<cuferry_dimension> dimensions;
  for (std::size_t i = 0; i < src.axes.size(); ++i) {
    const auto [extent, stride] = src.axes[i];
    if (extent > 1) dimensions.push_back({extent, dst.axes[i].stride, stride});
  }
  return dimensions;
}

nb::object indices_view(const side& given) {
  return given.indices ? given.indices->to_view() : nb::none();
}

/// Sorts pairs into the library's calls with the GIL, and then makes those calls without it.
class mover {
 public:
  explicit mover(const move_mode& mode) : mode_(mode) {}

  void add(const copy_pair& pair) {
    const auto& [src, dst] = pair;
    const tensor* const leader = pair.leader();
    if (leader == nullptr) {
      // NumPy releases the GIL too, and works without a GPU and in a forked child.
      copy_on_host(src.elements.to_view(), indices_view(src), dst.elements.to_view(),
                   indices_view(dst));
    } else if (pair.has_indices()) {
      shaped_.push_back({&pair, index_type_of(src), index_type_of(dst)});
    } else if (mode_.converts && !src.elements.dtype.equal(dst.elements.dtype)) {
      shaped_.push_back({&pair, convertible_type_of(src), convertible_type_of(dst)});
    } else if (is_one_piece(src.elements, dst.elements) && has_one_stream(pair, *leader)) {
      batch_for(*leader, kind_of(src.elements, dst.elements))
          .pieces.push_back({pointer(dst.elements.bounds().first),
                             pointer(src.elements.bounds().first), dst.elements.bytes()});
    } else {
      shaped_.push_back({&pair});
    }
  }

  [[nodiscard]] std::vector<cuferry::transfer> run() const {
    if (batches_.empty() && shaped_.empty()) return {};
    const released_gil without_gil;
    // If a later call throws, destroying these waits until they have let go of their memory.
    std::vector<cuferry::transfer> started;
    const auto submit = [&](const cuferry::policy& how, bool is_async, auto... arguments) {
      if (is_async) {
        started.push_back(cuferry::detail::async_call{mode_.name, how}(arguments...));
      } else {
        cuferry::detail::blocking_call{mode_.name, how}(arguments...);
      }
    };
    for (const batch& each : batches_) {
      submit(on(each.stream), mode_.is_async, cuferry_copy_batch, each.pieces.data(),
             each.pieces.size(), each.kind);
    }
    for (const shaped_pair& each : shaped_) run_shaped(each, submit);
    return started;
  }

 private:
  static std::optional<int> index_type_of(const side& given) {
    return given.indices ? number_type_of(*given.indices) : std::nullopt;
  }

  static int convertible_type_of(const side& given) {
    if (const std::optional<int> type = number_type_of(given.elements)) return *type;
    nb::raise_type_error("%s has a dtype that can't be converted",
                         given.elements.name.text().c_str());
  }

  batch& batch_for(const tensor& leader, cudaMemcpyKind kind) {
    const auto found = std::find_if(batches_.begin(), batches_.end(), [&](const batch& each) {
      return each.device == leader.device && each.stream == leader.stream && each.kind == kind;
    });
    if (found != batches_.end()) return *found;
    return batches_.emplace_back(batch{leader.device, leader.stream, kind});
  }

  template <class Submit>
  void run_shaped(const shaped_pair& shaped, const Submit& submit) const {
    const copy_pair& pair = *shaped.pair;
    const tensor& leader = *pair.leader();
    // Later work on a second stream would not follow the copy, so such a pair ends in the call.
    const bool is_async = mode_.is_async && has_one_stream(pair, leader);
    pair.for_each_tensor([&](const tensor& each) {
      if (!shares_stream(each, leader)) wait_for_earlier_work(each);
    });
    // A framework would load a kernel of its own for such a copy.
    const cuferry::policy how = on(leader.stream).load_kernels();
    const tensor& src = pair.src.elements;
    const tensor& dst = pair.dst.elements;
    if (pair.has_indices()) {
      const cuferry_rows from = rows_of(pair.src, shaped.src_type);
      const cuferry_rows to = rows_of(pair.dst, shaped.dst_type);
      submit(how, is_async, cuferry_copy_rows, &to, &from, pair.dst.extent(0), dst.bytes_from(1));
      return;
    }
    const std::vector<cuferry_dimension> dimensions = dimensions_of(src, dst);
    if (shaped.src_type && shaped.dst_type) {
      submit(how, is_async, cuferry_convert_strided, pointer(dst.data), *shaped.dst_type,
             pointer(src.data), *shaped.src_type, dimensions.data(), dimensions.size());
    } else {
      submit(how, is_async, cuferry_copy_strided, pointer(dst.data), pointer(src.data),
             dst.item_bytes, dimensions.data(), dimensions.size());
    }
  }

  move_mode mode_;
  std::vector<batch> batches_;
  std::vector<shaped_pair> shaped_;
};

}  // namespace

std::vector<cuferry::transfer> move(const std::vector<copy_pair>& pairs, const move_mode& mode) {
  mover sorted(mode);
  for (const copy_pair& pair : pairs) {
    if (!is_empty(pair)) sorted.add(pair);
  }
  return sorted.run();
}

}  // namespace binding
