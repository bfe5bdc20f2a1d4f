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

/// Set once one of this binary's default engines serves a GPU with a single copy engine, and has
/// kernels to pass its bulk with.
CUFERRY_PER_BINARY inline std::atomic<bool>& small_copies_may_need_kernels() {
  static std::atomic<bool> flag{false};
  return flag;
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
  const kernel_table* const table = registered_kernels();
  auto other = engine_state::make(owner, config{}, table);
  if (other->one_copy_engine && table != nullptr) small_copies_may_need_kernels() = true;
  const std::scoped_lock guard(lock);
  const auto found = find();
  if (found == engines->end()) return engines->emplace_back(other);
  // An engine with this handle and another id did not survive a device reset.
  if ((*found)->owner.id != owner.id) found->swap(other);
  return *found;
}

}  // namespace detail
CUFERRY_NAMESPACE_END
