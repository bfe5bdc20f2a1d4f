// Saves and loads, in the working directory.

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "copies.hpp"
#include "disk.hpp"
#include "support/files.hpp"
#include "support/kernels.hpp"
#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;
namespace fs = std::filesystem;

/// Device memory with another pattern in each part, and a file for it.
class model {
 public:
  explicit model(std::size_t bytes) : device(memory::device, bytes) {
    each_part([&](std::byte* part, std::uint64_t key) {
      fill_pattern(host_, key);
      cuferry::memcpy(part, host_.data(), host_.size());
    });
  }

  /// Equal tensors, in another order in the file than in memory.
  [[nodiscard]] std::vector<cuferry::file_entry> tensors(std::size_t count) const {
    const std::size_t each = device.size() / count;
    std::vector<cuferry::file_entry> entries(count);
    for (std::size_t i = 0; i < count; ++i) {
      entries[i] = {device.data() + i * each, (count - 1 - i) * each, each};
    }
    return entries;
  }

  /// A contender that starts without a file, because deleting one takes long.
  template <class Save>
  [[nodiscard]] contender saving(const Save& save) const {
    return [this, save] {
      fs::remove(file);
      ::syncfs(opened(directory_.path(), O_RDONLY).get());
      return save();
    };
  }

  /// Loads `entries` into cleared memory, and checks the bytes.
  void verify(const std::vector<cuferry::file_entry>& entries) const {
    cuda_try(cudaMemsetAsync(device.data(), 0, device.size(), nullptr));
    cuferry::read_file(file, entries);
    each_part([&](const std::byte* part, std::uint64_t key) {
      cuferry::memcpy(host_.data(), part, host_.size());
      check_bytes(holds_pattern(host_, key));
    });
  }

 private:
  template <class Visit>
  void each_part(const Visit& visit) const {
    for (std::size_t at = 0; at < device.size(); at += host_.size()) visit(device.data() + at, at);
  }

  scratch_directory directory_{"."};
  buffer host_{memory::pageable, 16_MiB};

 public:
  const fs::path file = directory_ / "model";
  const buffer device;
};

/// In MiB, with an engine that has pinned nothing yet.
template <class Call>
double extra_memory(const Call& call) {
  const auto how = cuferry::policy().with(cuferry::engine());
  return static_cast<double>(peak_growth_during([&] { call(how); })) / static_cast<double>(1_MiB);
}

const target within_staging = at_most(256, 64);

void add_save(std::size_t bytes, int rounds) {
  add_case("file/save/" + size_name(bytes), rounds, [=](benchmark::State& state) {
    const model weights(bytes);
    double memory = 0;
    const auto ours = [&](std::size_t count) {
      return weights.saving([&, entries = weights.tensors(count)] {
        double seconds = 0;
        memory = std::max(
            memory, extra_memory([&](const cuferry::policy& how) {
              seconds = seconds_of([&] { cuferry::write_file(weights.file, entries, how); });
            }));
        return seconds;
      });
    };
    const auto times =
        race(state,
             {ours(1), weights.saving([&] { return direct_write(weights.file, bytes); }), ours(256),
              weights.saving([&] { return plain_save(weights.file, weights.device); })},
             false);
    report_rate(state, "cuferry", bytes, times[0]);
    report_rate(state, "disk", bytes, times[1]);
    report_rate(state, "plain", bytes, times[3]);
    score(state, "times_plain", times[3] / times[0], at_least(2));
    score(state, "of_disk", times[1] / times[0], at_least(0.85, 0.98));
    score(state, "tensors_apart", std::max(times[2] / times[0], times[0] / times[2]), at_most(1.1));
    score(state, "extra_MiB", memory, within_staging);
  });
}

void add_load(std::size_t bytes, int cold_rounds) {
  add_case("file/load/" + size_name(bytes), bytes > 1_GiB ? 5 : 21, [=](benchmark::State& state) {
    const model weights(bytes);
    const auto whole = weights.tensors(1);
    cuferry::write_file(weights.file, whole);
    const auto ours = [&](std::size_t count) -> contender {
      return [&, entries = weights.tensors(count)] {
        return seconds_of([&] { cuferry::read_file(weights.file, entries); });
      };
    };
    std::vector<double> cold;
    std::vector<double> second;
    std::vector<double> disk;
    for (int round = 0; round < cold_rounds; ++round) {
      evict(weights.file);
      cold.push_back(ours(1)());
      second.push_back(ours(1)());
      disk.push_back(direct_read(weights.file, bytes));
    }
    if (cold_rounds > 1) weights.verify(whole);

    warm(weights.file);
    const auto times = race(state, {ours(1), ours(256), rotating_copy{way::up, 1_GiB}.link()});
    const double plain = std::min(plain_load(weights.file, weights.device),
                                  plain_load(weights.file, weights.device));
    weights.verify(whole);
    report_rate(state, "cached", bytes, times[0]);
    report_rate(state, "plain", bytes, plain);
    report_rate(state, "uncached", bytes, quantile(cold, 0.5));
    report_rate(state, "disk", bytes, quantile(disk, 0.5));
    state.counters["of_link"] = times[2] * static_cast<double>(bytes >> 30) / times[0];
    score(state, "second_of_link",
          times[2] * static_cast<double>(bytes >> 30) / quantile(second, 0.5), at_least(0.5, 0.9));
    score(state, "times_plain", plain / times[0], at_least(4));
    score(state, "tensors_apart", std::max(times[1] / times[0], times[0] / times[1]), at_most(1.1));
    score(state, "uncached_of_disk", quantile(disk, 0.5) / quantile(cold, 0.5), at_least(0.9));
    score(state, "extra_MiB", extra_memory([&](const cuferry::policy& how) {
            cuferry::read_file(weights.file, whole, how);
          }),
          within_staging);
  });
}

void checkpoint(benchmark::State& state) {
  const model weights(1_GiB);
  const stream own;
  std::vector<double> calls;
  std::vector<double> wholes;
  const auto held = [&] {
    cuferry::transfer saving;
    const double seconds = seconds_of([&] {
      calls.push_back(seconds_of(
          [&] { saving = cuferry::write_file_async(weights.file, weights.tensors(256), own); }));
      cuda_try(cudaStreamSynchronize(own.get()));
    });
    wholes.push_back(seconds + seconds_of([&] { saving.wait(); }));
    return seconds;
  };
  const auto times = race(state, {weights.saving(held), rotating_copy{way::down, 1_GiB}.link()});
  weights.verify(weights.tensors(256));
  const double plain = weights.saving([&] { return plain_save(weights.file, weights.device); })();
  state.counters["held_ms"] = times[0] * 1e3;
  state.counters["call_ms"] = quantile(calls, 0.5) * 1e3;
  state.counters["whole_ms"] = quantile(wholes, 0.5) * 1e3;
  state.counters["times_links_time"] = times[0] / times[1];
  score(state, "of_plain_save", times[0] / plain, at_most(0.1));
}

/// Steps of a 10 ms kernel and a 4 B read-back, alone and beside a checkpoint of 1,000 tensors.
void training(benchmark::State& state) {
  const model weights(4000_MiB);
  const buffer loss(memory::pinned, 4);
  const stream steps;
  const stream saves;
  const auto step = [&] {
    return seconds_of([&] {
      launch_delay(steps.get(), 10ms);
      cuda_try(cudaMemcpyAsync(loss.data(), device_memory(), 4, cudaMemcpyDefault, steps.get()));
      cuda_try(cudaStreamSynchronize(steps.get()));
    });
  };
  std::vector<double> alone(100);
  std::generate(alone.begin(), alone.end(), step);
  std::vector<double> beside;
  race(state, {weights.saving([&] {
         const auto saving = cuferry::write_file_async(weights.file, weights.tensors(1000), saves);
         while (!saving.ready()) beside.push_back(step());
         return quantile(beside, 0.99);
       })},
       false);
  cuferry::default_engine().check();
  state.counters["worst_step_ms"] = *std::max_element(beside.begin(), beside.end()) * 1e3;
  score(state, "step_p99", quantile(beside, 0.99) / quantile(alone, 0.99), at_most(1.1));
}

/// 300 tensors of 4 KiB to 256 MiB, most of them small, that fill 2 GiB.
std::vector<cuferry::file_entry> uneven_tensors(const buffer& device) {
  std::vector<cuferry::file_entry> entries;
  std::size_t at = 0;
  for (int i = 0; at < device.size(); ++i) {
    const auto wanted = static_cast<std::size_t>(std::exp2(12 + 16 * std::pow(i / 299.0, 3)));
    const std::size_t bytes = std::min(i < 299 ? wanted : 256_MiB, device.size() - at);
    entries.push_back({device.data() + at, at, bytes});
    at += bytes;
  }
  return entries;
}

void add_weights(bool cached) {
  add_case(cached ? "file/weights/cached" : "file/weights/uncached", cached ? 3 : 1,
           [=](benchmark::State& state) {
             const model weights(2_GiB);
             const auto entries = uneven_tensors(weights.device);
             cuferry::write_file(weights.file, entries);
             const auto timed = [&](const auto& load) -> contender {
               return [&, load] {
                 cached ? warm(weights.file) : evict(weights.file);
                 const opened file(weights.file, O_RDONLY);
                 auto* const mapped = static_cast<std::byte*>(
                     ::mmap(nullptr, 2_GiB, PROT_READ, MAP_SHARED, file.get(), 0));
                 const double seconds = seconds_of([&] {
                   load(file.get(), mapped);
                   cuda_try(cudaStreamSynchronize(nullptr));
                 });
                 ::munmap(mapped, 2_GiB);
                 return seconds;
               };
             };
             const auto from_mapping = [&](int, const std::byte* mapped) {
               std::vector<cuferry::segment> pieces;
               pieces.reserve(entries.size());
               for (const auto& [data, offset, bytes] : entries)
                 pieces.push_back({data, mapped + offset, bytes});
               cuferry::memcpy_batch(pieces);
             };
             const auto raw = [&](int, const std::byte* mapped) {
               for (const auto& [data, offset, bytes] : entries) {
                 cuda_try(cudaMemcpy(data, mapped + offset, bytes, cudaMemcpyDefault));
               }
             };
             const auto through_pinned = [&, pinned = cold_host(memory::pinned, 256_MiB)](
                                             int file, const std::byte*) {
               for (const auto& [data, offset, bytes] : entries) {
                 check_bytes(::pread(file, pinned, bytes, static_cast<off_t>(offset)) ==
                             static_cast<ssize_t>(bytes));
                 cuda_try(cudaMemcpy(data, pinned, bytes, cudaMemcpyDefault));
               }
             };
             const auto times = race(
                 state,
                 {timed([&](int, const std::byte*) { cuferry::read_file(weights.file, entries); }),
                  timed(from_mapping), timed(raw), timed(through_pinned)},
                 false);
             weights.verify(entries);
             report_rate(state, "read_file", 2_GiB, times[0]);
             report_rate(state, "batch_from_mapping", 2_GiB, times[1]);
             report_rate(state, "raw_from_mapping", 2_GiB, times[2]);
             report_rate(state, "pread_to_pinned", 2_GiB, times[3]);
           });
}

void add_chunks(way towards) {
  add_case("chunks/" + name_of(towards), 7, [=](benchmark::State& state) {
    const cuda::std::span<std::byte> device(device_memory(), 1_GiB);
    const contender ours = [&] {
      std::size_t seen = 0;
      const auto count = [&](const std::byte*, std::size_t bytes) { seen += bytes; };
      const double seconds = seconds_of([&] {
        towards == way::up ? cuferry::upload_chunks(count, device)
                           : cuferry::download_chunks(device, count);
      });
      check_bytes(seen == device.size());
      return seconds;
    };
    const auto times = race(state, {ours, rotating_copy{towards, 1_GiB}.link()});
    state.counters["of_link"] = times[1] / times[0];
  });
}

/// Entries of 256 bytes, twice that far apart in a file that keeps what lies between them.
void gapped_entries(benchmark::State& state) {
  constexpr std::size_t count = 50'000;
  constexpr std::size_t size = 256;
  const scratch_directory folder(fs::current_path());
  auto expected = pattern(1, 2 * count * size);
  put_file(folder / "entries", expected);
  const opened file(folder / "entries", O_RDWR);
  const buffer device = device_pattern(2, count * size);
  std::vector<cuferry::file_entry> entries(count);
  for (std::size_t i = 0; i < count; ++i)
    entries[i] = {device.data() + i * size, 2 * i * size, size};
  cuferry::file_options unsynced;
  unsynced.sync = false;
  std::vector<std::byte> host(device.size());
  const auto ours = [&] { cuferry::write_file(file.get(), entries, {}, unsynced); };
  const auto by_hand = [&] {
    raw_copy(host.data(), device.data(), host.size(), way::down);
    for (std::size_t i = 0; i < count; ++i) {
      check_bytes(::pwrite(file.get(), &host[i * size], size, static_cast<off_t>(2 * i * size)) >
                  0);
    }
  };
  const auto times =
      race(state, {[&] { return seconds_of(ours); }, [&] { return seconds_of(by_hand); }});
  put_file(folder / "entries", expected);
  ours();
  for (std::size_t i = 0; i < count; ++i)
    std::copy_n(&host[i * size], size, &expected[2 * i * size]);
  check_bytes(file_contents(folder / "entries") == expected);
  state.counters["cuferry_ms"] = times[0] * 1e3;
  score(state, "times_rival", times[1] / times[0], at_least(0.67, 1.5));
}

}  // namespace

void add_file_cases() {
  add_save(1_GiB, 5);
  add_load(1_GiB, 5);
  add_case("file/checkpoint/1GiB", 3, checkpoint);
  add_case("file/checkpoint/training", 1, training);
  for (const bool cached : {true, false}) add_weights(cached);
  for (const way towards : {way::up, way::down}) add_chunks(towards);
  add_case("file/gapped_entries", 5, gapped_entries);
  add_save(10_GiB, 1);
  add_load(10_GiB, 1);
}

}  // namespace bench
