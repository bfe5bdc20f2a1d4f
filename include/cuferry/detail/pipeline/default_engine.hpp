#pragma once

#include <cuferry/detail/host/spin_lock.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/pipeline/engine_state.hpp>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// Whether one of this binary's default engines serves a GPU with a single copy engine.
CUFERRY_PER_BINARY inline std::atomic<bool>& one_copy_engine_seen() {
  static std::atomic<bool> seen{false};
  return seen;
}

/// This binary's engine for `owner`, made on first need and never destroyed while `owner` lives.
CUFERRY_PER_BINARY inline std::shared_ptr<engine_state> default_engine_for(const context& owner) {
  static spin_lock lock;
  static auto* const engines = new std::vector<std::shared_ptr<engine_state>>;
  const auto find = [&] {
    return std::find_if(engines->begin(), engines->end(),
                        [&](const auto& each) { return each->owner.handle == owner.handle; });
  };
  {
    const std::scoped_lock guard(lock);
    const auto found = find();
    if (found != engines->end() && (*found)->owner.id == owner.id) return *found;
  }
  // A new engine holds no memory or threads yet, so losing a race to make it costs little.
  auto other = engine_state::make(owner, config{}, registered_kernels());
  if (other->one_copy_engine) one_copy_engine_seen() = true;
  const std::scoped_lock guard(lock);
  const auto found = find();
  if (found == engines->end()) return engines->emplace_back(other);
  // An engine with this handle and another id did not survive a device reset.
  if ((*found)->owner.id != owner.id) found->swap(other);
  return *found;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
