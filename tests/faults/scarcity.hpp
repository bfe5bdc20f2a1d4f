#pragma once

#include <functional>

enum class resource { cuda_call, allocation, mapping, thread };

struct outcome {
  bool hit;  ///< Whether it got as far as the failure.
  bool threw;
};

/// Runs `action`, during which the `nth` request of any thread but the model's fails. It catches
/// only a `cuferry::error`.
outcome with_failure(resource what, int nth, const std::function<void()>& action);
