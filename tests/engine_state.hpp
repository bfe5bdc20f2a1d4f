#pragma once

// For the few tests that look inside an engine.

#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/engine.hpp>

#include <memory>

inline std::shared_ptr<cuferry::detail::engine_state> state_of(const cuferry::engine& engine) {
  return *cuferry::detail::held_by(engine.handle());
}
