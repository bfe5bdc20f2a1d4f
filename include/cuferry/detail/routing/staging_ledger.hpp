#pragma once

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/common/copy_types.hpp>
#include <cuferry/detail/common/tuning.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// Keeps account of the time that staging has gained or lost against the driver's own copy. It is
/// not thread-safe; each engine has one, which calling threads use under a lock.
///
/// On busy CPUs, a worker that is preempted in its slice costs a copy milliseconds. Whether that
/// outweighs the gains depends on the load and the size, so each direction and range of sizes has
/// an account. While an account is in debt, its copies go to the driver. The debt is then forgiven
/// so slowly that trying staging again costs only a few percent.
class staging_ledger {
 public:
  using clock = std::chrono::steady_clock;
  using seconds = std::chrono::duration<double>;

  [[nodiscard]] bool staging_pays(direction way, std::size_t bytes, clock::time_point now) const {
    const account& own = accounts_[index_of(way, bytes)];
    // One long staged copy can win a small debt back, so a debt of up to a quarter of the driver's
    // time for this copy doesn't stop staging.
    return own.balance_at(now) + own.driver_time(way, bytes) / 4 >= seconds::zero();
  }

  void note_staged(direction way, std::size_t bytes, seconds taken, clock::time_point now) {
    account& own = accounts_[index_of(way, bytes)];
    own.add(own.driver_time(way, bytes) - taken, own.driver_time(way, bytes), now);
  }

  void note_driver(direction way, std::size_t bytes, seconds taken, clock::time_point now) {
    account& own = accounts_[index_of(way, bytes)];
    // The driver's speed is a mean rather than its best, because the thread that calls the driver
    // gets preempted too, and staging must be compared with the driver under the same load.
    own.samples = std::min(own.samples + 1, averaged_copies);
    own.driver_seconds_per_byte +=
        (taken.count() / static_cast<double>(bytes) - own.driver_seconds_per_byte) / own.samples;
    own.add(taken * tuning::debt_forgiven_in_copies, taken, now);
  }

 private:
  static constexpr int averaged_copies = 64;
  static constexpr std::size_t size_ranges = 32;

  struct account {
    [[nodiscard]] seconds driver_time(direction way, std::size_t bytes) const {
      const double usual =
          way == direction::upload ? tuning::usual_driver_upload : tuning::usual_driver_download;
      return seconds(static_cast<double>(bytes) *
                     (samples > 0 ? driver_seconds_per_byte : 1 / usual));
    }

    [[nodiscard]] seconds balance_at(clock::time_point now) const {
      if (balance >= seconds::zero()) return balance;
      return std::min(seconds::zero(),
                      balance + seconds(now - changed) * tuning::debt_forgiven_in_time);
    }

    /// Adds `gain` to the balance, within bounds. `copy` is the driver's time for this copy. Each
    /// bound widens by half of that time, because fixed bounds would be negligible for a long copy.
    void add(seconds gain, seconds copy, clock::time_point now) {
      balance = std::clamp<seconds>(balance_at(now) + gain, -(tuning::max_staging_debt + copy / 2),
                                    tuning::max_staging_credit + copy / 2);
      changed = now;
    }

    seconds balance = tuning::max_staging_credit / 4;
    clock::time_point changed;
    double driver_seconds_per_byte = 0;
    int samples = 0;
  };

  /// Each range of sizes ends at four times its start.
  static std::size_t index_of(direction way, std::size_t bytes) {
    const auto bits = static_cast<std::size_t>(63 - __builtin_clzll(bytes | 1));
    return static_cast<std::size_t>(way) * size_ranges + bits / 2;
  }

  std::array<account, 2 * size_ranges> accounts_;
};

CUFERRY_DETAIL_END
