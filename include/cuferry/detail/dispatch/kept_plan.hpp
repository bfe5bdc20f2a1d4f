#pragma once

#include <cuferry/detail/dispatch/plan_runner.hpp>
#include <cuferry/detail/shapes/batch_sort.hpp>
#include <cuferry/detail/shapes/indexed.hpp>
#include <cuferry/detail/shapes/strided.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/detail/shapes/validate_strides.hpp>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// What a `cuferry::plan` is: copies that have been checked, and the plans that runs have made of
/// them. One thread at a time may use it. If adding a copy throws, the plan stays as it was.
class kept_plan {
 public:
  void add(const char* call, const segment* pieces, std::size_t count) {
    const segment* const first = validate_batch(call, pieces, count);
    if (first == nullptr) return;
    const device_set touched =
        devices_of(inspect(first->dst, first->bytes), inspect(first->src, first->bytes));
    pieces_.insert(pieces_.end(), pieces, pieces + count);
    note_change(touched);
  }

  void add(const char* call, strides layout) {
    if (!normalise_strided(call, layout)) return;
    if (layout.dims.empty()) validated(call, as_segment(layout));
    std::vector<strided_request>& list = layout.dims.empty() ? contiguous_ : strided_;
    const strided_request& added = list.emplace_back(std::move(layout));
    note_change(devices_of(added.dst, added.src));
  }

  void add(const std::optional<indexed_request>& copy) {
    if (!copy) return;
    indexed_.push_back(*copy);
    note_change(copy->devices());
  }

  completion_ptr run(const call_options& options) {
    if (pieces_.empty() && contiguous_.empty() && strided_.empty() && indexed_.empty())
      return nullptr;
    call_context call(options, devices_, true);
    return run_plans(call, [&](plan_runner& runner) {
      const std::shared_ptr<const plan> ready = plan_for(call);
      const device_set& needed = ready->devices;
      if (needed.first() >= 0 && !needed.contains(call.engine->device)) {
        reject(options.name,
               text("the plan's memory is on device %d, but the stream is on device %d",
                    needed.first(), call.engine->device));
      }
      runner.run(*ready);
    });
  }

 private:
  /// All that the making of a shape takes from its call.
  using circumstances =
      std::tuple<unsigned long long, bool, bool, bool, call_mode, route, priority, bool>;

  static circumstances circumstances_of(const call_context& call) {
    const call_options& asked = call.options;
    return {call.home.id,
            call.capturing,
            call.engine->kernels.loaded(call.kernels),
            is_default_stream(asked.stream),
            asked.mode,
            asked.wanted,
            asked.urgency,
            asked.load_kernels};
  }

  /// A plan takes as much memory as its batches do, so only a few are kept.
  static constexpr std::size_t max_kept = 4;

  void note_change(const device_set& touched) {
    devices_.add(touched);
    made_.clear();
  }

  using part_groups = std::vector<std::vector<strided_part>>;

  static void add_to(part_groups& groups, strided_part part) {
    const auto found = std::find_if(groups.begin(), groups.end(), [&](const auto& each) {
      return part.travels_like(each.front());
    });
    (found != groups.end() ? *found : groups.emplace_back()).push_back(std::move(part));
  }

  std::shared_ptr<const plan> plan_for(const call_context& call) {
    // An earlier run may have found no free SM to load the kernels, and made its plan without them.
    if (call.options.load_kernels && gains_from_kernels_) call.load_kernels();
    const circumstances now = circumstances_of(call);
    if (const auto found = made_.find(now); found != made_.end()) return found->second;

    // A few contiguous copies join the strided ones, as two faces of a grid do the other four. Many
    // travel better as pieces.
    const bool as_pieces = contiguous_.size() > strided_.size();
    std::vector<segment> pieces = pieces_;
    for (std::size_t i = 0; as_pieces && i < contiguous_.size(); ++i) {
      pieces.push_back(as_segment(contiguous_[i].layout));
    }
    batch_sorter sorter(call, pieces.data(), pieces.size(), {claim::none, claim::none});
    auto made = std::make_shared<plan>(plan{sorter.sort(0, pieces.size()), devices_});
    made->devices.add(sorter.devices());

    part_groups groups;
    for (const strided_request& each : strided_) add_to(groups, {call, each});
    for (std::size_t i = 0; !as_pieces && i < contiguous_.size(); ++i) {
      add_to(groups, {call, contiguous_[i]});
    }
    for (auto& parts : groups) {
      made->shapes.push_back(std::make_unique<strided_shape>(std::move(parts)));
    }
    for (const indexed_request& each : indexed_) {
      made->shapes.push_back(std::make_unique<indexed_shape>(call, each));
    }
    // If one shape has loaded the kernels, those before it were made without them.
    bool lasts = circumstances_of(call) == now;
    for (const auto& each : made->shapes) {
      lasts = lasts && !each->is_for_one_run;
      gains_from_kernels_ = gains_from_kernels_ || each->facts.kernel_saving.count() > 0;
    }
    if (made_.size() == max_kept) made_.clear();
    if (lasts) made_[now] = made;
    return made;
  }

  std::vector<segment> pieces_;  // Those of the batches.
  std::vector<strided_request> contiguous_;
  std::vector<strided_request> strided_;
  std::vector<indexed_request> indexed_;
  device_set devices_;  // Of a batch, only its first piece counts here.
  bool gains_from_kernels_ = false;
  std::map<circumstances, std::shared_ptr<const plan>> made_;
};

CUFERRY_DETAIL_END
