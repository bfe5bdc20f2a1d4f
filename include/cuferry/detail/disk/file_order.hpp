#pragma once

#include <cuferry/detail/disk/descriptor.hpp>
#include <cuferry/detail/disk/file_region.hpp>
#include <cuferry/detail/os/per_process.hpp>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

enum class file_access { load, blocking_save, async_save };

/// Orders one file call after the process's earlier calls that touch the same region. A call takes
/// its ticket on the calling thread, and that thread or the save's own then waits on it.
///
/// Loads and saves follow earlier saves. A save in place also follows earlier loads. A save that
/// replaces a file need not, because a load keeps reading the file that it has opened.
class file_ticket {
 public:
  /// Takes the place after all present calls. Throws if the call comes from a progress callback and
  /// would wait for a call that can't end before that callback returns.
  file_ticket(file_label label, file_region region, file_access access)
      : label_(std::move(label)), own_(std::make_shared<call>(call{std::move(region), access})) {
    const std::scoped_lock lock(calls_.mutex);
    for (const auto& each : calls_.list) {
      if (must_follow(*each)) own_->earlier.push_back(each);
    }
    if (waits_for_own_thread()) {
      label_.fail("waiting, in a progress callback, for a call that waits for the callback, on",
                  EDEADLK);
    }
    place_ = calls_.list.insert(calls_.list.end(), own_);
  }

  file_ticket(const file_ticket&) = delete;
  file_ticket& operator=(const file_ticket&) = delete;

  ~file_ticket() {
    const std::scoped_lock lock(calls_.mutex);
    if (own_->state == call_state::running) end_as(call_state::ended);
    calls_.list.erase(place_);
  }

  /// Whether `wait` would return at once.
  [[nodiscard]] bool has_come() const {
    const std::scoped_lock lock(calls_.mutex);
    return !any_earlier(call_state::running);
  }

  /// Waits until the calls that this one follows have ended, well or not. A load then throws if it
  /// would read what a failed asynchronous save was meant to change.
  void wait() const {
    std::unique_lock lock(calls_.mutex);
    calls_.ended.wait(lock, [&] { return !any_earlier(call_state::running); });
    if (own_->access == file_access::load && any_earlier(call_state::failed)) {
      label_.fail("an earlier write_file_async, whose handle tells why, failed to save", ECANCELED);
    }
  }

  /// Lets later calls go on after a save. If an asynchronous save did not succeed, later loads fail
  /// until this ticket is destroyed. A blocking save needs no such mark, because it has thrown to
  /// its caller.
  void end_save(bool succeeded) {
    const std::scoped_lock lock(calls_.mutex);
    for (const auto& each : own_->earlier) {
      // An earlier failure stops mattering once this save has overwritten all that the failed one
      // was meant to write.
      if (succeeded && each->state == call_state::failed && own_->region.covers(each->region)) {
        each->state = call_state::ended;
      }
    }
    const bool untold = !succeeded && own_->access == file_access::async_save;
    end_as(untold ? call_state::failed : call_state::ended);
  }

 private:
  enum class call_state { running, ended, failed };

  struct call {
    file_region region;
    file_access access;
    std::thread::id thread = std::this_thread::get_id();
    call_state state = call_state::running;
    std::vector<std::shared_ptr<call>> earlier{};  ///< The calls that it follows, while it runs.

    /// Whether the call is still on its thread's stack. Any later call by that thread then comes
    /// from its progress callback.
    [[nodiscard]] bool occupies_thread() const {
      return state == call_state::running && access != file_access::async_save;
    }
  };

  using call_list = std::list<std::shared_ptr<call>>;

  struct call_registry {
    std::mutex mutex;  ///< Guards the list and every call in it.
    std::condition_variable ended;
    call_list list;  ///< In the order of the calls.
  };

  static call_registry& all_calls() { return made_once<call_registry>(per_process().file_calls); }

  [[nodiscard]] bool must_follow(const call& other) const {
    if (other.state == call_state::ended || !other.region.overlaps(own_->region)) return false;
    const bool loads = own_->access == file_access::load;
    if (other.access == file_access::load) return !loads && !other.region.is_name();
    // The progress callback of a save that replaces a file may read the old one, which is whole.
    return !(loads && other.region.is_name() && other.occupies_thread() &&
             other.thread == own_->thread);
  }

  /// Whether this call would wait, directly or through other calls, for a call that is further up
  /// its own thread's stack. That wait would never end.
  [[nodiscard]] bool waits_for_own_thread() const {
    std::vector<const call*> awaited;
    const auto add = [&](const std::shared_ptr<call>& found) {
      const bool known = std::find(awaited.begin(), awaited.end(), found.get()) != awaited.end();
      if (!known && found->state == call_state::running) awaited.push_back(found.get());
    };
    const auto is_enclosing = [&](const call& other) {
      return other.occupies_thread() && other.thread == own_->thread;
    };
    if (std::none_of(calls_.list.begin(), calls_.list.end(),
                     [&](const auto& each) { return is_enclosing(*each); })) {
      return false;
    }
    std::for_each(own_->earlier.begin(), own_->earlier.end(), add);
    for (std::size_t i = 0; i < awaited.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
      const call& next = *awaited[i];
      if (is_enclosing(next)) return true;
      std::for_each(next.earlier.begin(), next.earlier.end(), add);
      // A blocking call also waits for the calls that its progress callback has made.
      for (auto later = calls_.list.rbegin(); next.occupies_thread() && later->get() != &next;
           ++later) {
        if ((*later)->thread == next.thread) add(*later);
      }
    }
    return false;
  }

  [[nodiscard]] bool any_earlier(call_state state) const {
    return std::any_of(own_->earlier.begin(), own_->earlier.end(),
                       [&](const auto& each) { return each->state == state; });
  }

  void end_as(call_state state) {
    own_->state = state;
    own_->earlier.clear();
    calls_.ended.notify_all();
  }

  file_label label_;
  call_registry& calls_ = all_calls();
  std::shared_ptr<call> own_;
  call_list::iterator place_;
};

CUFERRY_DETAIL_END
