#include <cuferry/detail/routing/staging_ledger.hpp>

#include <catch2/catch_test_macros.hpp>

using namespace cuferry::detail;
using namespace std::chrono_literals;

namespace {

/// Uploads of 1 MiB, back to back, for which the driver takes 150 microseconds.
struct simulated_copies {
  /// Returns the time of `count` copies as a share of the driver's. `staged(n)` gives the nth
  /// staged one's.
  template <class Staged>
  double run(int count, const Staged& staged) {
    constexpr std::chrono::nanoseconds by_driver = 150us;
    const auto start = now;
    for (int i = 0; i < count; ++i) {
      if (ledger.staging_pays(direction::upload, mib, now)) {
        const std::chrono::nanoseconds taken = staged(++staged_copies);
        ledger.note_staged(direction::upload, mib, taken, now += taken);
      } else {
        ledger.note_driver(direction::upload, mib, by_driver, now += by_driver);
      }
    }
    return std::chrono::duration<double>(now - start) / (by_driver * count);
  }

  staging_ledger ledger;
  staging_ledger::clock::time_point now = staging_ledger::clock::now();
  int staged_copies = 0;
};

}  // namespace

TEST_CASE_METHOD(simulated_copies, "staging that gains on average goes on through rare stalls") {
  run(10'000, [](int nth) { return nth % 200 == 0 ? 4000us : 70us; });
  CHECK(staged_copies == 10'000);
}

TEST_CASE_METHOD(simulated_copies,
                 "staging that loses costs a few percent, and returns once it gains") {
  CHECK(run(20'000, [](int nth) { return nth % 3 == 0 ? 4000us : 70us; }) < 1.05);
  CHECK(ledger.staging_pays(direction::download, mib, now));
  CHECK(ledger.staging_pays(direction::upload, 64 * mib, now));
  now += 5s;
  CHECK(run(1000, [](int) { return 70us; }) < 0.5);
}

TEST_CASE("a slow link is no reason to stop staging, once the driver has been timed on it") {
  staging_ledger ledger;
  auto now = staging_ledger::clock::now();
  ledger.note_staged(direction::upload, 64 * mib, 30ms, now);
  REQUIRE_FALSE(ledger.staging_pays(direction::upload, 64 * mib, now));
  ledger.note_driver(direction::upload, 64 * mib, 45ms, now);
  now += 5s;
  for (int i = 0; i < 10; ++i) ledger.note_staged(direction::upload, 64 * mib, 30ms, now);
  CHECK(ledger.staging_pays(direction::upload, 64 * mib, now));
}
