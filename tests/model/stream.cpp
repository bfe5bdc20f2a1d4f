#include "stream.hpp"

#include <chrono>
#include <random>
#include <thread>
#include <utility>

namespace model {

bool marker::reached() const {
  if (!owner) return true;
  const std::scoped_lock lock(owner->mutex_);
  return owner->completed_ >= position;
}

void marker::wait() const {
  if (!owner) return;
  std::unique_lock lock(owner->mutex_);
  owner->changed_.wait(lock, [&] { return owner->completed_ >= position; });
}

std::shared_ptr<stream> stream::start(const std::atomic<CUresult>& status, std::uint32_t seed) {
  auto started = std::make_shared<stream>();
  std::thread([started, &status, seed] { started->serve(status, seed); }).detach();
  return started;
}

marker stream::enqueue(action run, std::vector<marker> dependencies, bool takes_room) {
  constexpr std::uint64_t queue_depth = 1024;
  const std::scoped_lock lock(mutex_);
  queue_.push_back({std::move(run), std::move(dependencies)});
  ++enqueued_;
  changed_.notify_all();
  if (takes_room) in_room_.push_back(enqueued_);
  while (!in_room_.empty() && in_room_.front() <= completed_) in_room_.pop_front();
  if (in_room_.size() < queue_depth) return {};
  return {shared_from_this(), in_room_[in_room_.size() - queue_depth]};
}

marker stream::end() {
  const std::scoped_lock lock(mutex_);
  return {shared_from_this(), enqueued_};
}

void stream::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void stream::serve(const std::atomic<CUresult>& status, std::uint32_t seed) {
  const inside_model always;
  std::minstd_rand random(seed);
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return closed_ || !queue_.empty(); });
    if (queue_.empty()) return;
    {
      const entry next = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      for (const marker& dependency : next.dependencies) dependency.wait();
      if (random() % 16 == 0) {
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
      }
      if (status == CUDA_SUCCESS) next.run();
    }
    lock.lock();
    ++completed_;
    changed_.notify_all();
  }
}

}  // namespace model
