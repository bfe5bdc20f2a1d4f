#pragma once

#include <cuferry/detail/os/threads.hpp>

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

CUFERRY_DETAIL_BEGIN

/// The threads that read or write for one file transfer. Each transfer has its own, so that a slow
/// disk holds up nothing else. The owning thread starts tasks, which are numbered from zero, and
/// waits for them. At most `depth` tasks may be started and not yet waited for.
///
/// Destruction drops the tasks that no thread has taken, and waits for the others.
class io_threads {
 public:
  /// With no threads, or if none can be started, `start` runs the task itself.
  io_threads(std::size_t threads, std::size_t depth, std::function<void(std::size_t)> task)
      : task_(std::move(task)), done_(depth) {
    threads_.start(threads, [this] { serve(); });
  }

  io_threads(const io_threads&) = delete;
  io_threads& operator=(const io_threads&) = delete;

  ~io_threads() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    posted_.notify_all();
  }

  [[nodiscard]] bool runs_inline() const { return threads_.size() == 0; }

  /// Starts a task. The numbers must come in order.
  void start(std::size_t number) {
    if (runs_inline()) task_(number);
    {
      const std::scoped_lock lock(mutex_);
      done_[number % done_.size()] = runs_inline();
      started_ = number + 1;
    }
    posted_.notify_one();
  }

  [[nodiscard]] bool ready(std::size_t number) {
    const std::scoped_lock lock(mutex_);
    return has_ended(number);
  }

  /// Waits for a task to end. Once any task has failed, it throws the first failure instead.
  void wait(std::size_t number) {
    std::unique_lock lock(mutex_);
    awaited_ = number;
    ended_.wait(lock, [&] { return has_ended(number); });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  [[nodiscard]] bool has_ended(std::size_t number) const {
    return failure_ || done_[number % done_.size()];
  }

  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      posted_.wait(lock, [&] { return stopping_ || taken_ < started_; });
      if (stopping_ || failure_) return;
      const std::size_t number = taken_++;
      lock.unlock();
      std::exception_ptr thrown;
      try {
        task_(number);
      } catch (...) {
        thrown = std::current_exception();
      }
      lock.lock();
      done_[number % done_.size()] = true;
      if (!failure_) failure_ = std::move(thrown);
      if (number == awaited_ || failure_) ended_.notify_one();
    }
  }

  const std::function<void(std::size_t)> task_;
  // Guards the members below, except `threads_`. It is not held while a task runs.
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable ended_;
  std::vector<bool> done_;
  std::size_t started_ = 0;
  std::size_t taken_ = 0;
  std::size_t awaited_ = 0;
  bool stopping_ = false;
  std::exception_ptr failure_;
  // Declared last, so that the threads are joined before the members that they use are destroyed.
  thread_group threads_;
};

CUFERRY_DETAIL_END
