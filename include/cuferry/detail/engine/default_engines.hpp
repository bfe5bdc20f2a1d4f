#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/engine/state.hpp>
#include <cuferry/detail/os/spin_lock.hpp>

#include <atomic>
#include <list>
#include <memory>
#include <mutex>

CUFERRY_DETAIL_BEGIN

/// One binary's default engines: one for each context, made on first need. Thread-safe.
class default_engines {
 public:
  /// It is never destroyed, because static destructors may still copy.
  static default_engines& instance() {
    process::refuse_forked_child();
    static auto* const all = new default_engines;
    return *all;
  }

  /// Whether they stage copies that others leave to the driver. This takes no look at the rest.
  static std::atomic<bool>& low_latency() {
    static std::atomic<bool> chosen{false};
    return chosen;
  }

  void configure(const config& settings) {
    const std::scoped_lock lock(making_);
    if (host_) {
      fail(std::errc::operation_not_permitted, "set_default_config",
           "a default engine has been made already; call this before the first copy");
    }
    settings_ = settings;
    low_latency() = settings.low_latency;
  }

  /// A green context gets the engine of its device's primary context.
  std::shared_ptr<engine_state> of(const context& user) {
    if (auto found = find(user)) return found;
    const context_scope scope(user);
    const context owner = resource_owner_of(user);
    if (auto found = find(owner)) return found;
    return make(owner);
  }

 private:
  using engine_list = std::list<std::shared_ptr<engine_state>>;

  std::shared_ptr<engine_state> find(const context& owner) {
    if (last_asked_.load(std::memory_order_relaxed) != owner.id) {
      last_asked_ = owner.id;
      drop_dead_engines();
    }
    const std::scoped_lock lock(lock_);
    for (const auto& each : engines_) {
      if (each->owner.id == owner.id) return each;
    }
    return nullptr;
  }

  /// A dead context has taken its registrations along, so freeing its engine waits for no device.
  void drop_dead_engines() {
    engine_list dead;  // Destroyed once the lock is free.
    const std::scoped_lock lock(lock_);
    for (auto next = engines_.begin(); next != engines_.end();) {
      const auto each = next++;
      if (!(*each)->owner.alive()) dead.splice(dead.end(), engines_, each);
    }
  }

  CUFERRY_COLD std::shared_ptr<engine_state> make(const context& owner) {
    std::unique_lock making(making_);
    if (!host_) host_ = std::make_shared<host_resources>(settings_);
    making.unlock();
    // A new engine holds no pinned memory yet, so losing a race to make it costs little.
    engine_list made{engine_state::make(owner, settings_, host_)};
    const std::scoped_lock lock(lock_);
    for (const auto& each : engines_) {
      if (each->owner.id == owner.id) return each;
    }
    engines_.splice(engines_.end(), made);
    return engines_.back();
  }

  std::mutex making_;  // Guards the next two, which never change once `host_` is set.
  config settings_;
  std::shared_ptr<host_resources> host_;

  std::atomic<unsigned long long> last_asked_{0};  // A change of context is the time to tidy up.
  spin_lock lock_;
  engine_list engines_;
};

CUFERRY_DETAIL_END
