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
  /// The instance is never destroyed, because the program's static destructors may still copy.
  static default_engines& instance() {
    process::refuse_forked_child();
    static auto* const all = new default_engines;
    return *all;
  }

  /// Whether the default engines are set to low latency, and so stage small copies that would
  /// otherwise go to the driver. It is kept outside the instance, so that a small copy can read it
  /// without touching the engines or their lock.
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

  /// The default engine for `user`, made if need be. A green context gets the engine of its
  /// device's primary context.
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

  /// Drops the engines whose contexts have been destroyed. Destroying such an engine doesn't wait
  /// for a device, because the pinned registrations that it would undo ended with the context.
  void drop_dead_engines() {
    engine_list dead;  // Declared first, so that the engines are destroyed after unlocking.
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
    // The engine is made with no lock held, so two threads may each make one. A new engine holds no
    // pinned memory yet, so discarding the second costs little.
    engine_list made{engine_state::make(owner, settings_, host_)};
    const std::scoped_lock lock(lock_);
    for (const auto& each : engines_) {
      if (each->owner.id == owner.id) return each;
    }
    engines_.splice(engines_.end(), made);
    return engines_.back();
  }

  // Guards `settings_` and `host_`. Neither changes once `host_` is set, so from then on they may
  // be read without the lock.
  std::mutex making_;
  config settings_;
  std::shared_ptr<host_resources> host_;

  // The id of the context that was looked up last. A device reset gives the context a new id, so
  // `find` looks for dead engines only when the id changes.
  std::atomic<unsigned long long> last_asked_{0};
  spin_lock lock_;  // Guards `engines_`.
  engine_list engines_;
};

CUFERRY_DETAIL_END
