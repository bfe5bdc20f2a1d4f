// Pageable memory that has been touched before, against cudaMemcpy and the link.

#include <array>
#include <string>

#include "copies.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

enum class rival { raw, link };

struct size_case {
  std::size_t bytes;
  int rounds;
  rival against;
  target goal;
};

/// The mean of a run of calls, during which the workers stay awake.
contender back_to_back(const contender& one) {
  return [one] {
    constexpr int calls = 16;
    double seconds = 0;
    for (int i = 0; i < calls; ++i) seconds += one();
    return seconds / calls;
  };
}

void add(const std::string& form, way towards, const size_case& size) {
  const std::string name =
      "pageable/" + form + "/" + name_of(towards) + "/" + size_name(size.bytes);
  add_case(name, form == "loop" ? size.rounds / 8 : size.rounds, [=](benchmark::State& state) {
    const rotating_copy copy{towards, size.bytes};
    const contender ours = form == "async" ? copy.async() : copy.blocking();
    std::vector<contender> contenders{ours, copy.raw(), copy.link()};
    if (form == "loop") {
      for (contender& each : contenders) each = back_to_back(each);
    }
    const auto times = race(state, contenders);
    copy.verify(ours);

    report_rate(state, "cuferry", size.bytes, times[0]);
    report_rate(state, "raw", size.bytes, times[1]);
    report_rate(state, "link", size.bytes, times[2]);
    state.counters["times_raw"] = times[1] / times[0];
    state.counters["of_link"] = times[2] / times[0];
    const std::string figure = size.against == rival::raw ? "times_raw" : "of_link";
    score(state, figure, state.counters[figure], size.goal);
  });
}

}  // namespace

void add_throughput_cases() {
  const std::array sizes{size_case{1_MiB, 301, rival::raw, at_least(1.2, 2.5)},
                         size_case{4_MiB, 151, rival::raw, at_least(1.5, 3.5)},
                         size_case{16_MiB, 73, rival::link, at_least(0.65, 0.85)},
                         size_case{100'000'000, 25, rival::link, at_least(0.80, 0.93)},
                         size_case{1_GiB, 7, rival::link, at_least(0.93, 0.98)}};
  for (const std::string form : {"blocking", "async", "loop"}) {
    for (const size_case& size : sizes) {
      if (form == "loop" && size.bytes > 16_MiB) continue;
      for (const way towards : {way::up, way::down}) add(form, towards, size);
    }
  }
}

}  // namespace bench
