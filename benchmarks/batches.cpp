// Many pieces, against a loop of copies, cudaMemcpyBatchAsync, CUB and the link.

#include <cuferry/memcpy_batch.hpp>

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "copies.hpp"
#include "cub_batch.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;
using cuferry::segment;

/// Pieces in a random order on each side, over a new part of the host's memory each time.
class scatter {
 public:
  scatter(way towards, memory host_kind, const std::vector<std::size_t>& sizes)
      : towards_(towards), host_kind_(host_kind), sizes_(sizes) {
    std::mt19937 random(sizes.size());  // NOLINT(bugprone-random-generator-seed): to be repeatable
    std::vector<std::size_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    for (auto* const offsets : {&on_host_, &on_device_}) {
      std::shuffle(order.begin(), order.end(), random);
      offsets->resize(sizes.size());
      span_ = 0;
      for (const std::size_t i : order)
        (*offsets)[i] = std::exchange(span_, span_ + sizes[i] + gap());
    }
  }

  [[nodiscard]] std::size_t bytes() const {
    return std::accumulate(sizes_.begin(), sizes_.end(), std::size_t{0});
  }

  [[nodiscard]] std::vector<segment> list(std::byte* host) const {
    std::vector<segment> pieces(sizes_.size());
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      pieces[i] = {device_memory() + on_device_[i], host + on_host_[i], sizes_[i]};
      if (towards_ == way::down) pieces[i] = {host + on_host_[i], pieces[i].dst, sizes_[i]};
    }
    return pieces;
  }

  [[nodiscard]] std::vector<segment> list() const { return list(cold_host(host_kind_, span_)); }

  [[nodiscard]] contender ours(bool stating_direction = false) const {
    const auto known = towards_ == way::up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    return [this, kind = stating_direction ? known : cudaMemcpyDefault] {
      const auto pieces = list();
      return seconds_of([&] { cuferry::memcpy_batch(pieces, own_, kind); });
    };
  }

  [[nodiscard]] contender loop() const {
    return [this] {
      const auto pieces = list();
      return synchronised([&] {
        for (const auto& [dst, src, size] : pieces) {
          cuda_try(cudaMemcpyAsync(dst, src, size, cudaMemcpyDefault, own_.get()));
        }
      });
    };
  }

  [[nodiscard]] contender batch_call() const {
#if CUDART_VERSION >= 13000
    return in_columns(memory::pageable, [this](auto dsts, auto srcs, auto sizes) {
      cudaMemcpyAttributes in_order{};
      in_order.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
      std::size_t from_first = 0;
      cuda_try(cudaMemcpyBatchAsync(dsts, srcs, sizes, sizes_.size(), &in_order, &from_first, 1,
                                    own_.get()));
    });
#else
    return loop();
#endif
  }

  /// For pinned memory.
  [[nodiscard]] contender cub() const {
    return in_columns(memory::pinned, [this](auto dsts, auto srcs, auto sizes) {
      cub_batch(dsts, srcs, sizes, sizes_.size(), own_.get());
    });
  }

  void verify() const {
    static std::uint64_t key = 100;
    std::byte* const host = cold_host(host_kind_, span_);
    fill_pattern(host, span_, ++key);
    cuferry::memcpy_batch(list(host), own_);
    const auto device = contents(device_memory(), span_);
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      check_bytes(std::memcmp(host + on_host_[i], &device[on_device_[i]], sizes_[i]) == 0);
    }
  }

 private:
  /// Two pieces of a short list could be neighbours on both sides by chance, and merge.
  [[nodiscard]] std::size_t gap() const { return sizes_.size() <= 16 ? 256 : 0; }

  template <class Enqueue>
  [[nodiscard]] double synchronised(const Enqueue& enqueue) const {
    return seconds_of([&] {
      enqueue();
      cuda_try(cudaStreamSynchronize(own_.get()));
    });
  }

  /// For a call that takes an array for each member. Filling them is not timed.
  template <class Call>
  [[nodiscard]] contender in_columns(memory where, const Call& call) const {
    const std::size_t count = sizes_.size();
    return [=, columns = std::make_shared<buffer>(where, count * sizeof(segment))] {
      auto* const dsts = reinterpret_cast<void**>(columns->data());
      auto* const srcs = const_cast<const void**>(dsts + count);
      auto* const sizes = reinterpret_cast<std::size_t*>(dsts + 2 * count);
      const auto pieces = list();
      for (std::size_t i = 0; i < count; ++i) {
        dsts[i] = pieces[i].dst;
        srcs[i] = pieces[i].src;
        sizes[i] = pieces[i].bytes;
      }
      return synchronised([&] { call(dsts, srcs, sizes); });
    };
  }

  way towards_;
  memory host_kind_;
  std::vector<std::size_t> sizes_;
  std::vector<std::size_t> on_host_;
  std::vector<std::size_t> on_device_;
  std::size_t span_ = 0;
  stream own_;
};

std::string case_name(const std::string& group, way towards, memory kind, std::size_t count,
                      std::size_t bytes) {
  return "batch/" + group + "/" + name_of(kind) + "/" + name_of(towards) + "/" +
         std::to_string(count) + "x" + size_name(bytes);
}

void add_headline(way towards, memory kind, std::size_t count, std::size_t bytes) {
  add_case(case_name("small", towards, kind, count, bytes), 15, [=](benchmark::State& state) {
    const scatter pieces(towards, kind, std::vector(count, bytes));
    const bool pinned = kind == memory::pinned;
    const auto times = race(state, {pieces.ours(), pinned ? pieces.cub() : pieces.ours(true),
                                    rotating_copy{towards, pieces.bytes()}.link()});
    // These take up to a second each.
    const double loop = std::min(pieces.loop()(), pieces.loop()());
    const double batch_call = std::min(pieces.batch_call()(), pieces.batch_call()());
    pieces.verify();

    report_rate(state, "cuferry", pieces.bytes(), times[0]);
    report_rate(state, pinned ? "cub" : "stated", pieces.bytes(), times[1]);
    report_rate(state, "loop", pieces.bytes(), loop);
    report_rate(state, "batch_call", pieces.bytes(), batch_call);
    state.counters["of_link"] = times[2] / times[0];
    score(state, "times_rival", std::min(loop, batch_call) / times[0], at_least(pinned ? 5 : 6));
  });
}

void add_never_slower(way towards, memory kind, std::size_t count, std::size_t bytes) {
  const int rounds = static_cast<int>(std::clamp<std::size_t>(
      std::min(1500 / count, 512_MiB / (count * bytes)), count <= 256 ? 5 : 1, 301));
  add_case(case_name("any", towards, kind, count, bytes), rounds, [=](benchmark::State& state) {
    const scatter pieces(towards, kind, std::vector(count, bytes));
    pieces.verify();
    const auto times = race(state, {pieces.ours(), pieces.loop(), pieces.batch_call()}, rounds > 1);
    const double rival = std::min(times[1], times[2]);
    state.counters["loop_us"] = times[1] * 1e6;
    state.counters["rival_us"] = rival * 1e6;
    report_rate(state, "cuferry", pieces.bytes(), times[0]);
    score(state, "of_rivals_time", times[0] / rival, at_most(1.1));
    if (count == 50'000 && bytes == 8_KiB)
      score(state, "times_batch_call", times[2] / times[0], at_least(3));
  });
}

void add_model(way towards) {
  add_case("batch/model/" + name_of(towards), 7, [=](benchmark::State& state) {
    std::vector<std::size_t> sizes(512, 4_MiB);
    for (std::size_t i = 1; i < sizes.size(); i += 2) sizes[i] = 2_KiB;
    const scatter tensors(towards, memory::pageable, sizes);
    const auto times =
        race(state, {tensors.ours(), rotating_copy{towards, tensors.bytes()}.blocking()});
    tensors.verify();
    report_rate(state, "cuferry", tensors.bytes(), times[0]);
    score(state, "of_flat", times[1] / times[0], at_least(0.9, 1));
  });
}

void add_many_mappings(way towards) {
  add_case("batch/30000_mappings/" + name_of(towards), 15, [=](benchmark::State& state) {
    constexpr std::size_t count = 30'000;
    const buffer striped(memory::pageable, count * 4_KiB);
    for (std::size_t i = 0; i < count; i += 2) {
      ::mprotect(striped.data() + i * 4_KiB, 4_KiB, PROT_READ);
    }
    const scatter pieces(towards, memory::pageable, std::vector(1024, 4_KiB));
    const auto times = race(state, {pieces.ours(), pieces.loop()});
    pieces.verify();
    report_rate(state, "cuferry", pieces.bytes(), times[0]);
    score(state, "times_loop", times[1] / times[0], at_least(2));
  });
}

/// The pieces are so small that the call's time is that of sorting and listing them.
void add_planning() {
  add_case("batch/planning", 7, [](benchmark::State& state) {
    std::vector<contender> calls;
    std::vector<double> memory_each;
    for (const std::size_t count : {1'000'000U, 100'000U}) {
      const auto pieces =
          scatter(way::up, memory::pageable, std::vector<std::size_t>(count, 16)).list();
      const auto call = [pieces] { cuferry::memcpy_batch(pieces); };
      const auto each = static_cast<double>(count);
      call();
      // Both counts start without spare heap, as the larger always would.
      ::malloc_trim(0);
      memory_each.push_back(static_cast<double>(peak_growth_during(std::cref(call))) / each);
      calls.emplace_back([=] {
        ::malloc_trim(0);
        return seconds_of(call) / each;
      });
    }
    const auto times = race(state, calls);
    state.counters["ns_each_1M"] = times[0] * 1e9;
    state.counters["ns_each_100k"] = times[1] * 1e9;
    state.counters["bytes_each_1M"] = memory_each[0];
    state.counters["bytes_each_100k"] = memory_each[1];
    score(state, "time_each_grows", times[0] / times[1], at_most(1.25, 1));
    score(state, "memory_each_grows", memory_each[0] / memory_each[1], at_most(1.25, 1));
  });
}

}  // namespace

void add_batch_cases() {
  for (const way towards : {way::up, way::down}) {
    add_headline(towards, memory::pinned, 8192, 4_KiB);
    add_headline(towards, memory::pageable, 8192, 4_KiB);
    add_headline(towards, memory::pageable, 70'000, 1200);
    add_model(towards);
    add_many_mappings(towards);
    for (const memory kind : {memory::pinned, memory::pageable}) {
      for (const std::size_t count : {1U, 2U, 4U, 8U, 16U, 256U}) {
        for (const std::size_t bytes :
             {std::size_t{512}, 4_KiB, 16_KiB, 28_KiB, 64_KiB, 256_KiB, 1_MiB}) {
          add_never_slower(towards, kind, count, bytes);
        }
      }
      for (const std::size_t bytes : {std::size_t{512}, 8_KiB}) {
        add_never_slower(towards, kind, 50'000, bytes);
      }
      add_never_slower(towards, kind, 8192, 64_KiB);
    }
  }
  add_planning();
}

}  // namespace bench
