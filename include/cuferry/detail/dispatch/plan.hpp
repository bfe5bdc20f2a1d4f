#pragma once

#include <cuferry/detail/call/context.hpp>
#include <cuferry/detail/shapes/shape.hpp>

#include <memory>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// What a call copies, ready to run: the memory has been looked up, and the layout has been
/// prepared for the workers and the device.
///
/// A plan owns all of that and points to nothing of the call that made it. So a `kept_plan` can run
/// it again, in later calls that are made in the same circumstances. What depends on the moment,
/// such as whether the stream is idle, is chosen each time that a `plan_runner` runs it.
struct plan {
  std::vector<std::unique_ptr<const shape>> shapes;  ///< They may be copied in any order.
  device_set devices;                                ///< The GPUs that hold any of the memory.
  bool is_partial = false;  ///< The call runs other plans too, as a long batch does.
};

/// The plan for one `Shape(call, arguments...)`.
template <class Shape, class... Arguments>
plan make_plan(const call_context& call, const Arguments&... arguments) {
  plan made{{}, call.devices};
  made.shapes.push_back(std::unique_ptr<const shape>(new Shape(call, arguments...)));
  return made;
}

CUFERRY_DETAIL_END
