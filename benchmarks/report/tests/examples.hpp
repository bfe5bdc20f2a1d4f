#pragma once

// Made-up input, for the tests to spoil one thing at a time.

#include "facts.hpp"
#include "figures.hpp"

namespace report {

inline void set_rates(copy_case& copy, double raw_gb, double cuferry_gb) {
  copy.rounds = 3;
  copy.bytes = 100'000'000;
  copy.raw = 0.1 / raw_gb;
  copy.cuferry = 0.1 / cuferry_gb;
}

/// A machine on which nothing is slow.
struct flawless {
  flawless() {
    for (copy_case* each : {&measured.own_up, &measured.own_down, &measured.pinned_up,
                            &measured.pinned_down, &measured.pageable_up, &measured.pageable_down,
                            &measured.first_touch, &measured.kernel_up, &measured.kernel_down}) {
      set_rates(*each, 50, 50);
    }
    measured.own_bytes = 100'000'000;
    measured.small = {{3, {}}, 250'000'000, 10e-6, 20e-6, 20e-6, 20e-6, 20e-6, 20e-6};
  }

  facts machine{{0, "Some GPU", "0000:9b:00.0", 13000, 3, false, 80'000'000'000},
                link_facts{16, 16, 5, 5, 55e9},
                {16, {}, 1, 16},
                {2, 1, 0},
                "madvise",
                64'000'000'000};
  figures measured;
};

}  // namespace report
