#include "measure.hpp"

#include <cuferry/engine.hpp>
#include <cuferry/error.hpp>
#include <cuferry/memcpy.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <utility>

#include "resources.hpp"
#include "timing.hpp"

namespace report {
namespace {

constexpr std::size_t page_bytes = 4096;

/// One page of pattern `key`. Each word depends on its offset too, so that misplaced bytes show.
auto pattern_page(std::uint64_t key, std::size_t offset) {
  std::array<std::uint64_t, page_bytes / sizeof(std::uint64_t)> words{};
  std::uint64_t next = (key + offset) * 0xd1342543de82ef95;
  for (std::uint64_t& word : words) word = next += 0x2545f4914f6cdd1d;
  return words;
}

void write_pattern(std::byte* host, std::size_t bytes, std::uint64_t key) {
  for (std::size_t at = 0; at < bytes; at += page_bytes) {
    std::memcpy(host + at, pattern_page(key, at).data(), std::min(page_bytes, bytes - at));
  }
}

void check_copy(cudaError_t status) { require(status, "a raw copy failed"); }

void wait_for(cudaStream_t where) { require(cudaStreamSynchronize(where), "a stream failed"); }

using copier = std::function<void(void* dst, const void* src, std::size_t bytes)>;

void raw_copy(void* dst, const void* src, std::size_t bytes) {
  check_copy(cudaMemcpy(dst, src, bytes, cudaMemcpyDefault));
  // A pageable upload can return before its DMA has ended.
  wait_for(nullptr);
}

copier ferried(const cuferry::policy& how = {}) {
  return [how](void* dst, const void* src, std::size_t bytes) {
    cuferry::memcpy(dst, src, bytes, how);
  };
}

/// This and `ferried_async` only enqueue the copy.
copier raw_async(const stream& where) {
  return [&where](void* dst, const void* src, std::size_t bytes) {
    check_copy(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, where.get()));
  };
}

copier ferried_async(const cuferry::policy& how) {
  return [how](void* dst, const void* src, std::size_t bytes) {
    cuferry::memcpy_async(dst, src, bytes, how).detach();
  };
}

copier awaited(const copier& enqueue, const stream& where) {
  return [enqueue, &where](void* dst, const void* src, std::size_t bytes) {
    enqueue(dst, src, bytes);
    wait_for(where.get());
  };
}

double median_of(const rival& alone) { return race({alone}, 0).medians[0]; }

/// Hands out the parts of a host buffer in turn, so that the CPU's cache holds none of them.
class cold_memory {
 public:
  cold_memory(allocation whole, std::size_t bytes) : whole_(std::move(whole)), size_(bytes) {
    write_pattern(whole_.get(), size_, 0);
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  std::byte* take(std::size_t bytes) {
    if (next_ + bytes > size()) next_ = 0;
    return whole_.get() + std::exchange(next_, next_ + (bytes / page_bytes + 1) * page_bytes);
  }

 private:
  allocation whole_;
  std::size_t size_;
  std::size_t next_ = 0;
};

std::optional<std::string> describe(cuferry::fallback reason) {
  if (reason == cuferry::fallback::none) return std::nullopt;
  if (reason == cuferry::fallback::pinning_refused) return "the system would not pin memory";
  if (reason == cuferry::fallback::no_wait_values) return "streams can't wait on a flag here";
  if (reason == cuferry::fallback::no_threads) return "no worker thread could be started";
  return "it had no staging memory for them";
}

/// Loads and measures the kernels, without which an urgent copy would go by DMA.
void prepare_engine() {
  try {
    cuferry::default_engine().prepare();
  } catch (const cuferry::error&) {  // NOLINT(bugprone-empty-catch)
    // The engine works with what it has, and a case that needs more reports its own error.
  }
}

class survey {
 public:
  survey(const limits& within, progress starting)
      : within_(within), starting_(std::move(starting)) {}

  figures run(std::size_t own_bytes) {
    const std::size_t large = probe([&](std::size_t bytes) {
      return std::max(time(raw_copy, way::up, pageable_.take(bytes), bytes),
                      time(raw_copy, way::down, pageable_.take(bytes), bytes));
    });
    // These come first, so that where pinning is capped, cuferry has its staging memory.
    for (copy_case* each : {&found_.pageable_up, &found_.pageable_down}) {
      attempt(*each, [&] { compare(*each, pageable_, large, ferried()); });
    }
    found_.own_bytes = own_bytes;
    for (copy_case* each : {&found_.own_up, &found_.own_down}) {
      attempt(*each, [&] { compare(*each, pageable_, std::min(own_bytes, large), ferried()); });
    }
    attempt(found_.first_touch, [&] { first_touch(); });
    found_.fallback = describe(cuferry::default_engine().stats().last_fallback);

    for (copy_case* each : {&found_.pinned_up, &found_.pinned_down}) {
      attempt(*each, [&] { compare(*each, pinned(), large, ferried()); });
    }
    // This takes all the staging memory, so it follows the pinned cases in case pinning is capped.
    prepare_engine();
    // A kernel can be many times slower than anything that was probed.
    const std::size_t medium = std::max(least_bytes, large / 4);
    const copier by_kernel = ferried(cuferry::policy().via(cuferry::route::kernel));
    for (copy_case* each : {&found_.kernel_up, &found_.kernel_down}) {
      attempt(*each, [&] { compare(*each, pinned(), medium, by_kernel); });
    }
    attempt(found_.small, "small copy", [&] { small_copy(std::min(medium, pinned().size())); });
    return found_;
  }

 private:
  void attempt(outcome& result, const std::string& name, const std::function<void()>& body) {
    starting_(name, done_++, found_.copies().size() + 1);
    if (clock_.seconds() >= within_.total_seconds) {
      result.error = "the time for the report was up";
      return;
    }
    try {
      body();
    } catch (const std::exception& failure) {
      result = {0, failure.what()};
    }
  }

  void attempt(copy_case& result, const std::function<void()>& body) {
    attempt(result, std::string(result.name) + " " + name_of(result.towards), body);
  }

  /// As much as the system will pin, on first need.
  cold_memory& pinned() {
    for (std::size_t bytes = within_.buffer_bytes; !pinned_; bytes /= 2) {
      try {
        pinned_.emplace(pinned_memory(bytes), bytes);
      } catch (const std::runtime_error&) {
        cudaGetLastError();
        if (bytes <= least_bytes) throw;
      }
    }
    return *pinned_;
  }

  /// A size that suits the speed of `timed_copy`.
  [[nodiscard]] std::size_t probe(const std::function<double(std::size_t)>& timed_copy) const {
    const double seconds = median_of([&] { return timed_copy(least_bytes); });
    return copy_bytes(static_cast<double>(least_bytes) / seconds, within_.buffer_bytes);
  }

  double time(const copier& copy, way towards, std::byte* host, std::size_t bytes) const {
    const bool up = towards == way::up;
    const stopwatch clock;
    copy(up ? device_.get() : host, up ? host : device_.get(), bytes);
    return clock.seconds();
  }

  void expect_pattern(const std::byte* host, std::size_t bytes) {
    for (std::size_t at = 0; at < bytes; at += page_bytes) {
      const auto expected = pattern_page(key_, at);
      if (std::memcmp(host + at, expected.data(), std::min(page_bytes, bytes - at)) == 0) continue;
      found_.wrong_bytes = true;
      throw std::runtime_error("wrong bytes arrived");
    }
  }

  /// Sends new bytes from `host` and back, by `copy` one way and raw the other. It warms both up.
  void verify(const copier& copy, way towards, std::byte* host, std::size_t bytes) {
    const copier raw = raw_copy;
    write_pattern(host, bytes, ++key_);
    (towards == way::up ? copy : raw)(device_.get(), host, bytes);
    std::memset(host, 0, bytes);
    (towards == way::up ? raw : copy)(host, device_.get(), bytes);
    expect_pattern(host, bytes);
  }

  void record(copy_case& result, const rival& raw, const rival& ours) const {
    const race_result times = race({raw, ours}, within_.case_seconds);
    result.rounds = times.rounds;
    result.raw = times.medians[0];
    result.cuferry = times.medians[1];
  }

  void compare(copy_case& result, cold_memory& host, std::size_t wanted, const copier& ours) {
    const std::size_t bytes = result.bytes = std::min(wanted, host.size());
    verify(ours, result.towards, host.take(bytes), bytes);
    const auto by = [&](const copier& copy) {
      return [&, copy] { return time(copy, result.towards, host.take(bytes), bytes); };
    };
    record(result, by(raw_copy), by(ours));
  }

  void first_touch() {
    const auto into_new_memory = [&](const copier& copy, std::size_t bytes) {
      return time(copy, way::down, untouched_memory(bytes).get(), bytes);
    };
    const std::size_t bytes = found_.first_touch.bytes =
        probe([&](std::size_t some) { return into_new_memory(raw_copy, some); });
    // That leaves a known pattern on the device.
    verify(raw_copy, way::up, pageable_.take(bytes), bytes);
    {
      const allocation fresh = untouched_memory(bytes);
      cuferry::memcpy(fresh.get(), device_.get(), bytes);
      expect_pattern(fresh.get(), bytes);
    }
    record(
        found_.first_touch, [&] { return into_new_memory(raw_copy, bytes); },
        [&] { return into_new_memory(ferried(), bytes); });
  }

  /// Each small copy meets one bulk copy, so that even a starved one ends.
  void small_copy(std::size_t bulk_bytes) {
    small_copy_case& result = found_.small;
    result.bulk_bytes = bulk_bytes;
    const stream bulk_stream = new_stream();
    const stream small_stream = new_stream();
    const copier raw_bulk = raw_async(bulk_stream);
    const copier default_bulk = ferried_async(bulk_stream.get());
    const copier background_bulk = ferried_async(cuferry::on(bulk_stream.get()).background());
    const copier raw_small = awaited(raw_async(small_stream), small_stream);
    const copier urgent_small = ferried(cuferry::on(small_stream.get()).urgent());

    std::byte* const bulk = pinned().take(bulk_bytes);
    verify(awaited(default_bulk, bulk_stream), way::down, bulk, bulk_bytes);
    verify(awaited(background_bulk, bulk_stream), way::down, bulk, bulk_bytes);
    const double bulk_seconds =
        median_of([&] { return time(raw_copy, way::down, bulk, bulk_bytes); });
    constexpr std::size_t small_bytes = small_copy_case::bytes;
    const allocation src = device_memory(small_bytes);
    const allocation dst = pinned_memory(small_bytes);
    write_pattern(dst.get(), small_bytes, ++key_);
    raw_copy(src.get(), dst.get(), small_bytes);

    double phase = 0;
    const auto meeting = [&](const copier& small, const copier& enqueue_bulk, way towards) {
      return [&, small, enqueue_bulk, towards] {
        std::memset(dst.get(), 0, small_bytes);
        // It comes early in the bulk, and never in step with the bulk's turns.
        phase = std::fmod(phase + 0.618034, 1.0);
        const stopwatch since_bulk;
        if (enqueue_bulk) time(enqueue_bulk, towards, bulk, bulk_bytes);
        // A thread that slept would add its own waking to the time.
        while (since_bulk.seconds() < bulk_seconds * (0.1 + 0.3 * phase)) {
        }
        const stopwatch clock;
        small(dst.get(), src.get(), small_bytes);
        const double seconds = clock.seconds();
        expect_pattern(dst.get(), small_bytes);
        wait_for(bulk_stream.get());
        return seconds;
      };
    };
    const auto [rounds, medians] =
        race({meeting(raw_small, nullptr, way::down), meeting(raw_small, raw_bulk, way::down),
              meeting(raw_small, raw_bulk, way::up), meeting(raw_small, default_bulk, way::down),
              meeting(raw_small, background_bulk, way::down),
              meeting(urgent_small, raw_bulk, way::down)},
             within_.case_seconds);
    result.rounds = rounds;
    result.alone = medians[0];
    result.behind_raw = medians[1];
    result.beside_upload = medians[2];
    result.behind_cuferry = medians[3];
    result.behind_background = medians[4];
    result.urgent = medians[5];
  }

  const stopwatch clock_;
  const limits within_;
  const progress starting_;
  const allocation device_ = device_memory(within_.buffer_bytes);
  cold_memory pageable_{untouched_memory(within_.buffer_bytes), within_.buffer_bytes};
  std::optional<cold_memory> pinned_;
  std::uint64_t key_ = 0;  ///< Of the latest pattern.
  std::size_t done_ = 0;
  figures found_;
};

}  // namespace

figures measure(std::size_t own_bytes, const limits& within, const progress& starting) {
  return survey(within, starting).run(own_bytes);
}

}  // namespace report
