// A small copy beside bulk and busy SMs: its p50, p99 and worst time, and what the bulk pays.

#include <cuferry/cuferry.hpp>

#include <optional>
#include <string>
#include <thread>

#include "copies.hpp"
#include "support/kernels.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"
#include "traffic.hpp"

namespace bench {
namespace {

using namespace support;

constexpr std::size_t bulk_bytes = 250'000'000;
constexpr std::size_t few_samples = 200;  // Where each can take milliseconds.
constexpr std::size_t many_samples = 1000;

std::size_t small_bytes(way towards) { return towards == way::down ? 800 : 51'000; }

void report(benchmark::State& state, const std::string& who, const tail& times) {
  state.counters[who + "_p50_us"] = times.p50 * 1e6;
  state.counters[who + "_p99_us"] = times.p99 * 1e6;
  state.counters[who + "_worst_us"] = times.worst * 1e6;
}

template <class Body>
void add_once(const std::string& name, const Body& body) {
  add_case(name, 1, [body](benchmark::State& state) {
    while (state.KeepRunning()) state.SetIterationTime(seconds_of([&] { body(state); }));
  });
}

struct yield_case {
  const char* name;
  memory kind;
  std::size_t bytes;
  bool background;
  target p99_gain;
  target of_link;
  way towards = way::down;
};

/// A raw copy, which never heard of cuferry, behind raw bulk and then behind cuferry's.
void raw_behind_bulk(benchmark::State& state, const yield_case& bulk_case) {
  const repeated_copy small(bulk_case.towards, small_bytes(bulk_case.towards), memory::pinned);
  const repeated_copy pinned(bulk_case.towards, bulk_case.bytes, memory::pinned);
  const repeated_copy bulk(bulk_case.towards, bulk_case.bytes, bulk_case.kind);
  const double link = seconds_of([&] { pinned.raw(); }, 5);

  load raw_bulk([&] { pinned.raw(); });
  const tail before = sample(bulk_case.bytes > 1_GiB ? 10 : few_samples, [&] { small.raw(); });
  raw_bulk.stop();
  load our_bulk(
      [&] { bulk.ours(bulk_case.background ? bulk.policy().background() : bulk.policy()); });
  const tail after = sample(many_samples, [&] { small.raw(); });
  const double ours = our_bulk.stop();
  bulk.verify();

  report(state, "raw", before);
  report(state, "cuferry", after);
  score(state, "p99_times_lower", before.p99 / after.p99, bulk_case.p99_gain);
  score(state, "bulk_of_link", link / ours, bulk_case.of_link);
  if (bulk_case.bytes > 1_GiB) score(state, "cuferry_p99_us", after.p99 * 1e6, at_most(200));
}

/// The control: splitting bulk, without gaps, doesn't let a small copy through.
void raw_behind_chunks(benchmark::State& state) {
  const repeated_copy small(way::down, 800, memory::pinned);
  const repeated_copy bulk(way::down, bulk_bytes, memory::pinned);
  const load chunks([&] { bulk.raw(4_MiB); });
  report(state, "raw", sample(few_samples, [&] { small.raw(); }));
}

/// Busy SMs, and then bulk instead. An `unwatched` copy is detached, and its stream synchronised.
void urgent_as_traffic_changes(benchmark::State& state, bool unwatched) {
  const repeated_copy small(way::down, 800, memory::pinned);
  const repeated_copy bulk(way::down, bulk_bytes, memory::pinned);
  const stream compute;
  const cuferry::engine engine;
  engine.prepare();
  const auto how = small.policy().with(engine).urgent();
  const auto copy = [&] { unwatched ? small.ours_unwatched(how) : small.ours(how); };
  load kernels([&] { keep_sms_busy(compute); });
  report(state, "busy_sms", sample(few_samples, copy));
  kernels.stop();
  std::this_thread::sleep_for(1s);
  const load copies([&] { bulk.raw(); });
  report(state, "bulk", sample(few_samples, copy));
  small.verify();
  for (const char* figure : {"busy_sms_p50_us", "bulk_p50_us"})
    score(state, figure, state.counters[figure], at_most(200));
}

struct urgent_case {
  way towards;
  memory kind;
  std::optional<way> bulk;
  bool busy_sms;
  std::size_t bytes = small_bytes(towards);
};

void urgent_beside(benchmark::State& state, const urgent_case& setting) {
  const repeated_copy small(setting.towards, setting.bytes, setting.kind);
  const repeated_copy bulk(setting.bulk.value_or(way::down), bulk_bytes, memory::pinned);
  const stream compute;
  const cuferry::engine engine;  // With nothing learnt from other cases.
  engine.prepare();
  std::optional<load> copies;
  std::optional<load> kernels;
  if (setting.busy_sms) {
    kernels.emplace([&] { keep_sms_busy(compute); });
  }
  if (setting.bulk) copies.emplace([&] { bulk.raw(); });

  const bool hopeless = setting.bulk && setting.busy_sms;
  const auto how = small.policy().with(engine).urgent();
  const tail ours = sample(hopeless ? few_samples : many_samples, [&] { small.ours(how); });
  small.verify();
  const tail raw = sample(few_samples, [&] { small.raw(); });
  report(state, "raw", raw);
  report(state, "cuferry", ours);
  state.counters["by_kernel"] = static_cast<double>(engine.stats().kernel_copies);
  if (hopeless) return;
  score(state, "cuferry_p99_us", ours.p99 * 1e6,
        setting.busy_sms ? at_most(250, 50) : at_most(200));
  // A raw upload of so little isn't held up in the first place.
  const bool inline_upload =
      setting.towards == way::up && (setting.kind == memory::pageable || setting.bytes < 24'000);
  if (setting.bulk == setting.towards && !inline_upload) {
    score(state, "p99_times_lower", raw.p99 / ours.p99, at_least(30, 100));
  }
}

/// A download on a stream that last did an upload, which must not wait for the uploads of others.
void async_against_bulk(benchmark::State& state, memory kind) {
  const repeated_copy small(way::down, 1_MiB, kind);
  const repeated_copy earlier(way::up, 100_KiB, memory::pinned);
  const repeated_copy bulk(way::up, bulk_bytes, memory::pinned);
  const load copies([&] { bulk.raw(); });
  const auto after_upload = [&](const cuferry::policy& how) -> contender {
    return [&, how] {
      earlier.raw();
      std::this_thread::sleep_for(500us);  // By now the bulk has the engine back.
      return seconds_of([&] { small.ours_async(how); });
    };
  };
  const auto times =
      race(state, {after_upload(earlier.policy().timed()), after_upload(earlier.policy())});
  small.verify();
  // The target is for the default policy. A timestamp is known to wait for the copy engine.
  score(state, "timed_us", times[0] * 1e6, std::nullopt);
  score(state, "untimed_us", times[1] * 1e6, at_most(500));
}

/// Another thread's launches, while downloads to pageable memory wait for their stream.
void launches_beside_waiting(benchmark::State& state, std::size_t bytes) {
  const repeated_copy download(way::down, bytes, memory::pageable);
  const stream own;
  const auto launch = [&] { launch_empty_kernel(own.get()); };
  launch();
  const tail idle = sample(many_samples, launch);
  load waiting([&] {
    launch_delay(download.where(), 50ms);
    download.ours(download.policy());
  });
  const tail beside = sample(many_samples, launch);
  waiting.stop();
  download.verify();
  report(state, "raw", idle);
  report(state, "cuferry", beside);
  score(state, "p99_over_idle", beside.p99 / idle.p99, at_most(2));
}

void add_urgent(const urgent_case& setting) {
  const std::string name =
      "urgent/" + name_of(setting.kind) + "/" + name_of(setting.towards) +
      (setting.bulk ? "/bulk_" + name_of(*setting.bulk) : "") +
      (setting.busy_sms ? "/busy_sms" : "") +
      (setting.bytes != small_bytes(setting.towards) ? "/" + size_name(setting.bytes) : "");
  add_once(name, [=](benchmark::State& state) { urgent_beside(state, setting); });
}

}  // namespace

void add_scheduling_cases() {
  for (const yield_case& each :
       {yield_case{"background/pinned", memory::pinned, bulk_bytes, true, at_least(20, 50),
                   at_least(0.88, 0.95)},
        yield_case{"background/pageable", memory::pageable, bulk_bytes, true, at_least(20, 50),
                   at_least(0.80, 0.95)},
        yield_case{"background/pinned_up", memory::pinned, bulk_bytes, true, at_least(20, 50),
                   at_least(0.88, 0.95), way::up},
        yield_case{"background/4GiB", memory::pinned, 4_GiB, true, at_least(20), at_least(0.90)},
        yield_case{"default/pinned", memory::pinned, bulk_bytes, false, at_least(4, 8),
                   at_least(0.97, 0.99)}}) {
    add_once(std::string("yield/") + each.name,
             [=](benchmark::State& state) { raw_behind_bulk(state, each); });
  }
  add_once("yield/chunks_without_gaps", raw_behind_chunks);
  for (const memory kind : {memory::pinned, memory::pageable}) {
    for (const way towards : {way::down, way::up}) {
      add_urgent({towards, kind, towards, false});
      add_urgent({towards, kind, towards == way::up ? way::down : way::up, false});
      add_urgent({towards, kind, std::nullopt, true});
    }
  }
  add_urgent({way::up, memory::pinned, way::up, false, 800});
  add_urgent({way::down, memory::pinned, way::down, false, 51'000});
  add_urgent({way::down, memory::pinned, way::down, true});
  add_once("urgent/changing/blocking",
           [](auto& state) { urgent_as_traffic_changes(state, false); });
  add_once("urgent/changing/unwatched",
           [](auto& state) { urgent_as_traffic_changes(state, true); });
  for (const memory kind : {memory::pinned, memory::pageable}) {
    add_case("against_bulk/" + name_of(kind) + "/1MiB", 41,
             [=](auto& state) { async_against_bulk(state, kind); });
  }
  for (const std::size_t bytes : {4U, 6'000'000U}) {
    add_once("launches_beside/" + size_name(bytes),
             [=](benchmark::State& state) { launches_beside_waiting(state, bytes); });
  }
}

}  // namespace bench
