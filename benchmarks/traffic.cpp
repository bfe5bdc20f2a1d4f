#include "traffic.hpp"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>
#include <vector>

#include "busy_cpus.hpp"
#include "harness.hpp"
#include "support/buffers.hpp"
#include "support/kernels.hpp"

namespace bench {

load::load(std::function<void()> once) {
  once();
  const auto started = started_.get_future();
  mean_ = std::async(std::launch::async, [this, repeated = std::move(once)] {
    started_.set_value();
    int count = 0;
    const double seconds = seconds_of([&] {
      for (; count == 0 || !stopping_; ++count) repeated();
    });
    return seconds / count;
  });
  started.wait();
}

double load::stop() {
  stopping_ = true;
  return mean_.get();
}

void keep_sms_busy(const support::stream& compute) {
  for (int i = 0; i < 4; ++i)
    support::launch_on_every_sm(compute.get(), std::chrono::milliseconds(5));
  support::cuda_try(cudaStreamSynchronize(compute.get()));
}

tail sample(std::size_t count, const std::function<void()>& small) {
  std::minstd_rand random(std::random_device{}());
  std::vector<double> times(count);
  for (double& time : times) {
    // Spinning, because a thread that slept would add its own waking to the time.
    spin_for(std::chrono::microseconds(500 + random() % 1000));
    time = seconds_of(small);
  }
  return {quantile(times, 0.5), quantile(times, 0.99),
          *std::max_element(times.begin(), times.end())};
}

}  // namespace bench
