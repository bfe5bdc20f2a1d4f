#pragma once

#include <cuferry/detail/common/tuning.hpp>
#include <cuferry/route.hpp>

#include <algorithm>
#include <chrono>

CUFERRY_DETAIL_BEGIN

/// Remembers, for one direction, the *lag* of DMA and of the kernels: how long each route last kept
/// an urgent copy waiting. From that it picks the *favourite* route for urgent copies. It is not
/// thread-safe; threads share it through a `lag_record`.
///
/// Trying the other route can cost a copy milliseconds. So the favourite changes only when it lags
/// itself, and the other route has not lately lagged as much.
class lag_history {
 public:
  using clock = std::chrono::steady_clock;

  void note(route via, clock::duration lag, clock::time_point now) {
    (via == route::kernel ? kernel_ : dma_) = {lag, now};
    const sighting& other = via == route::kernel ? dma_ : kernel_;
    if (via == favourite_ && lag > tuning::tolerable_lag && other.lag_at(now) < lag) {
      favourite_ = via == route::kernel ? route::dma : route::kernel;
    }
  }

  [[nodiscard]] route favourite() const { return favourite_; }

  [[nodiscard]] bool kernel_lags(clock::time_point now) const {
    return kernel_.lag_at(now) > tuning::tolerable_lag;
  }

  /// How long DMA has lately kept a copy waiting.
  [[nodiscard]] clock::duration dma_lag(clock::time_point now) const {
    return std::max(dma_.lag_at(now), clock::duration::zero());
  }

 private:
  struct sighting {
    clock::duration lag{};
    clock::time_point when;

    [[nodiscard]] clock::duration lag_at(clock::time_point now) const {
      return now - when < tuning::lag_memory ? lag : clock::duration::zero();
    }
  };

  sighting dma_;
  sighting kernel_;
  route favourite_ = route::kernel;
};

CUFERRY_DETAIL_END
