#pragma once

#include <cuferry/core/version.hpp>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <utility>

CUFERRY_NAMESPACE_BEGIN
namespace detail {

/// A save's place among the saves to the same file, so that a slow one can't undo a later one.
class save_turn {
 public:
  explicit save_turn(std::string file) {
    const std::scoped_lock lock(saves_.mutex);
    place_ = saves_.files.insert(saves_.files.end(), std::move(file));
  }

  save_turn(const save_turn&) = delete;
  save_turn& operator=(const save_turn&) = delete;

  ~save_turn() {
    const std::scoped_lock lock(saves_.mutex);
    saves_.files.erase(place_);
    saves_.ended.notify_all();
  }

  /// Returns once all earlier saves to the file have ended, well or not.
  void wait() const {
    std::unique_lock lock(saves_.mutex);
    saves_.ended.wait(lock,
                      [&] { return std::find(saves_.files.begin(), place_, *place_) == place_; });
  }

 private:
  struct in_progress {
    std::mutex mutex;
    std::condition_variable ended;
    std::list<std::string> files;  // In the order of the calls.
  };

  /// Binaries that share their inline functions share this too.
  static in_progress& all_saves() {
    static auto* const saves = new in_progress;
    return *saves;
  }

  in_progress& saves_ = all_saves();
  std::list<std::string>::iterator place_;
};

}  // namespace detail
CUFERRY_NAMESPACE_END
