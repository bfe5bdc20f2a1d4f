// Cases in which cuferry has little to gain, and must not lose.

#include <cuferry/cuferry.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <future>
#include <string>

#include "copies.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace bench {
namespace {

using namespace support;

/// Scores the share of the allowance that cuferry used: the larger of 5% and 1.5 microseconds.
void race_raw(benchmark::State& state, const rotating_copy& copy, std::chrono::microseconds pause) {
  const auto times =
      run_rounds(state, {after_pause(copy.blocking(), pause), after_pause(copy.raw(), pause)});
  copy.verify(copy.blocking());
  // Times drift by more than the allowance, so each is compared with its neighbour.
  std::vector<double> excess(times[0].size());
  std::transform(times[0].begin(), times[0].end(), times[1].begin(), excess.begin(), std::minus());
  const double ours = quantile(times[0], 0.5);
  const double raw = quantile(times[1], 0.5);
  state.counters["cuferry_us"] = ours * 1e6;
  state.counters["raw_us"] = raw * 1e6;
  state.counters["times_raw"] = raw / ours;
  score(state, "of_allowance", quantile(excess, 0.5) / std::max(0.05 * raw, 1.5e-6), at_most(1));
}

void add_size(const rotating_copy& copy) {
  const std::string name = "never_slower/" + name_of(copy.host_kind) + "/" + name_of(copy.towards) +
                           "/" + size_name(copy.bytes) + (copy.misaligned ? "/odd" : "");
  const bool large = copy.bytes > 4_MiB;
  add_case(name, large ? 21 : 401, [=](benchmark::State& state) { race_raw(state, copy, 0us); });
  add_case(name + "/paused", large ? 21 : 301,
           [=](benchmark::State& state) { race_raw(state, copy, 1ms); });
}

/// The time of each upload, while eight threads send 128 B to 64 KiB to their own buffers.
template <class Upload>
std::vector<double> small_uploads(const Upload& upload) {
  constexpr std::size_t threads = 8;
  const buffer device(memory::device, threads * 64_KiB);
  const auto send = [&](std::size_t thread) {
    const stream own;
    const auto host = pattern(thread, 64_KiB);
    std::byte* const dst = device.data() + thread * host.size();
    std::vector<double> times(1000);
    for (std::size_t i = 0; i < times.size(); ++i) {
      times[i] =
          seconds_of([&] { upload(dst, host.data(), std::size_t{128} << i % 10, own.get()); });
    }
    check_bytes(holds_pattern(contents(dst, host.size()), thread));
    return times;
  };
  std::array<std::future<std::vector<double>>, threads> senders;
  for (std::size_t i = 0; i < threads; ++i) senders.at(i) = std::async(std::launch::async, send, i);
  std::vector<double> all;
  for (auto& sender : senders) {
    const auto times = sender.get();
    all.insert(all.end(), times.begin(), times.end());
  }
  return all;
}

template <class Ours, class Raw>
void race_threads(benchmark::State& state, const Ours& ours, const Raw& raw) {
  std::array<std::vector<double>, 2> tails;
  const auto measure = [](const auto& upload, std::vector<double>& tail) {
    return [&] {
      const auto times = small_uploads(upload);
      tail.push_back(quantile(times, 0.99));
      return quantile(times, 0.5);
    };
  };
  const auto medians = race(state, {measure(ours, tails[0]), measure(raw, tails[1])});
  state.counters["cuferry_us"] = medians[0] * 1e6;
  state.counters["raw_us"] = medians[1] * 1e6;
  state.counters["p50_over_raw"] = medians[0] / medians[1];
  state.counters["p99_over_raw"] = quantile(tails[0], 0.5) / quantile(tails[1], 0.5);
}

void threads_on_default_stream(benchmark::State& state) {
  race_threads(
      state,
      [](void* dst, const void* src, std::size_t bytes, cudaStream_t) {
        cuferry::memcpy(dst, src, bytes);
      },
      [](void* dst, const void* src, std::size_t bytes, cudaStream_t) {
        raw_copy(dst, src, bytes, way::up);
      });
  for (const char* figure : {"p50_over_raw", "p99_over_raw"}) {
    score(state, figure, state.counters[figure], at_most(1.1));
  }
}

/// Not scored, because the rival promises less: it reads its source before earlier work has run.
void threads_on_own_streams(benchmark::State& state) {
  race_threads(
      state,
      [](void* dst, const void* src, std::size_t bytes, cudaStream_t own) {
        cuferry::memcpy(dst, src, bytes, own);
      },
      [](void* dst, const void* src, std::size_t bytes, cudaStream_t own) {
        cuda_try(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyHostToDevice, own));
        cuda_try(cudaStreamSynchronize(own));
      });
}

}  // namespace

void add_latency_cases() {
  for (const memory kind : {memory::pageable, memory::pinned}) {
    for (const way towards : {way::up, way::down}) {
      for (const std::size_t bytes :
           {std::size_t{1}, 4_KiB, 64_KiB, 256_KiB, 512_KiB, 896_KiB, 2_MiB, 32_MiB}) {
        add_size({towards, bytes, kind, false});
        add_size({towards, bytes + 7, kind, true});
      }
    }
  }
  add_case("many_threads/default_stream", 10, threads_on_default_stream);
  add_case("many_threads/own_streams", 10, threads_on_own_streams);
}

}  // namespace bench
