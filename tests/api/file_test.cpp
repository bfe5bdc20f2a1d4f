// The bytes that files and memory end up with.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "file_testing.hpp"

TEST_CASE("a file holds the bytes, at any size, alignment and kind of memory") {
  const scratch_directory directory;
  const fs::path file = directory / "caf\xc3\xa9 au lait.bin";
  const auto how = cuferry::policy().with(test_engine(8_MiB));
  std::uint64_t key = 0;
  for (const memory kind : {memory::device, memory::pageable, memory::managed}) {
    for (const std::size_t bytes : {0_KiB, 1_KiB - 1, 300_KiB + 1, 9_MiB + 4095}) {
      CAPTURE(kind, bytes, ++key);
      const guarded_buffer src(kind, bytes, 3);
      put_pattern(src.data(), bytes, key);
      cuferry::write_file(file, src.data(), bytes, how, {key % 3 != 0});
      if (key % 8 != 0) evict(file);
      const guarded_buffer dst(kind, bytes, 5);
      cuferry::read_file(file.string(), dst.data(), bytes, 0, how);
      CHECK(dst.holds(key));
      CHECK((file_contents(file) == pattern(key, bytes)));
    }
  }
  CHECK(directory.file_count() == 1);
}

TEST_CASE("entries of every kind go to their offsets in any order, and the gaps are left alone") {
  const auto call = GENERATE(form::blocking, form::async);
  const int flags = GENERATE(-1, O_RDWR, O_RDWR | O_DIRECT);
  CAPTURE(call, flags);
  const scratch_directory directory;
  const fs::path path = directory / "model";
  constexpr std::size_t arena = 12_MiB;
  std::vector<mirror> sources;
  std::vector<mirror> targets;
  for (const memory kind : {memory::device, memory::pageable, memory::pinned}) {
    sources.emplace_back(kind, arena, sources.size());
    targets.emplace_back(kind, arena, 10 + targets.size());
  }
  put_file(path, pattern(20, arena + 1_MiB));
  const opened descriptor(path, O_RDWR);
  if (flags >= 0 && ::fcntl(descriptor.get(), F_SETFL, flags) != 0) return;
  const cuferry::file_ref file = flags < 0 ? cuferry::file_ref(path) : descriptor.get();
  auto expected = flags < 0 ? std::vector<std::byte>(arena) : pattern(20, arena + 1_MiB);

  std::mt19937_64 random(Catch::getSeed());
  std::vector<cuferry::const_file_entry> written{{nullptr, 1_GiB, 0}};
  std::vector<cuferry::file_entry> read{{nullptr, 1_GiB, 0}};
  std::size_t end = 0;
  for (std::size_t i = 0;; ++i) {
    const std::size_t offset = end + (i % 50 == 49 ? 70_KiB : random() % 2 * (random() % 50));
    const std::size_t bytes = 1 + random() % (i % 20 == 0 ? 1_MiB : 5_KiB);
    if (offset + bytes > arena) break;
    const mirror& src = sources[random() % 3];
    mirror& dst = targets[random() % 3];
    written.push_back({src.at(offset), offset, bytes});
    read.push_back({dst.at(offset), offset, bytes});
    std::memcpy(&expected[offset], &src.expected[offset], bytes);
    dst.expect(offset, src, offset, bytes);
    end = offset + bytes;
  }
  if (flags < 0) expected.resize(end);
  std::shuffle(written.begin(), written.end(), random);
  std::shuffle(read.begin(), read.end(), random);

  const auto how = cuferry::policy().with(test_engine(4_MiB));
  // So that the slots start out with other bytes.
  CHECK(round_trips(form::async, 4_MiB, how));
  write_as(call, file, written, how);
  evict(path);
  cuferry::read_file(file, read, how);
  for (const mirror& target : targets) CHECK(target.first_wrong() == -1);
  CHECK((file_contents(path) == expected));
  CHECK(::lseek(descriptor.get(), 0, SEEK_CUR) == 0);
}

TEST_CASE("a read starts at any offset, and entries may share bytes of the file") {
  const scratch_directory directory;
  const mirror saved(memory::pageable, 10_MiB, 1);
  put_file(directory / "tied", saved.expected);
  if (GENERATE(true, false)) evict(directory / "tied");
  mirror device(memory::device, 12_MiB, 2);
  cuferry::read_file(directory / "tied", device.at(1), 9_MiB, 1_MiB - 3);
  device.expect(1, saved, 1_MiB - 3, 9_MiB);
  cuferry::read_file(directory / "tied",
                     {{device.at(10_MiB), 5, 1_MiB}, {device.at(11_MiB), 9, 77}});
  device.expect(10_MiB, saved, 5, 1_MiB);
  device.expect(11_MiB, saved, 9, 77);
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("tensors go up from a read-only mapping of their file, cached or not") {
  const scratch_directory directory;
  const mirror saved(memory::pageable, 8_MiB, 8);
  put_file(directory / "weights", saved.expected);
  if (GENERATE(true, false)) evict(directory / "weights");
  const opened file(directory / "weights", O_RDONLY);
  auto* const mapped =
      static_cast<std::byte*>(::mmap(nullptr, 8_MiB, PROT_READ, MAP_SHARED, file.get(), 0));
  mirror device(memory::device, 8_MiB, 2);
  std::vector<cuferry::segment> tensors;
  for (std::size_t at = 2, bytes = 4_KiB; at + bytes < 8_MiB; at += bytes + 6, bytes += bytes / 2) {
    tensors.push_back({device.at(at - 2), mapped + at, bytes});
    device.expect(at - 2, saved, at, bytes);
  }
  cuferry::memcpy_batch(tensors, cuferry::policy().with(test_engine()));
  ::munmap(mapped, 8_MiB);
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("file calls follow earlier work on their stream, for host entries too") {
  const scratch_directory directory;
  const buffer device(memory::device, 1_MiB);
  const auto later = pattern(2, device.size());
  std::vector<std::byte> host(device.size());
  const stream own;
  const hold delay(own.get(), 10ms);
  cuferry::copy_async(later, device, own).detach();
  cuferry::copy_async(device, host, own).detach();
  write_as(GENERATE(form::blocking, form::async), directory / "both",
           std::array{cuferry::file_entry{host.data(), 0, 1_MiB},
                      cuferry::file_entry{device.data(), 1_MiB, 1_MiB}},
           own);
  const auto saved = file_contents(directory / "both");
  CHECK(holds_pattern(saved.data(), 1_MiB, 2));
  CHECK(holds_pattern(saved.data() + 1_MiB, 1_MiB, 2));

  const hold second_delay(own.get(), 10ms);
  cuda_try(cudaMemsetAsync(device.data(), 0, device.size(), own.get()));
  cuferry::read_file(directory / "both", device.data(), device.size(), 0, own);
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(holds_pattern(contents(device), 2));
}

TEST_CASE("progress rises to the total on the caller's thread, and throwing from it cancels") {
  const scratch_directory directory;
  const fs::path file = directory / "model";
  const buffer device = device_pattern(1, 6_MiB);
  std::vector<std::uint64_t> seen;
  cuferry::file_options options;
  options.progress = [&, caller = std::this_thread::get_id()](std::uint64_t done,
                                                              std::uint64_t total) {
    CHECK(std::this_thread::get_id() == caller);
    CHECK(total == device.size());
    seen.push_back(done);
  };
  for (const bool writes : {true, false}) {
    seen.clear();
    if (writes) cuferry::write_file(file, device.data(), device.size(), {}, options);
    if (!writes) cuferry::read_file(file, device.data(), device.size(), 0, {}, options);
    REQUIRE(seen.size() > 4);
    CHECK(std::is_sorted(seen.begin(), seen.end()));
    CHECK(seen.back() == device.size());
  }

  put_pattern(device.data(), device.size(), 2);
  options.progress = [](std::uint64_t done, std::uint64_t total) {
    if (done == total) throw std::logic_error("cancelled");
  };
  CHECK_THROWS_AS(cuferry::write_file(file, device.data(), device.size(), {}, options),
                  std::logic_error);
  CHECK((file_contents(file) == pattern(1, device.size())));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("many small entries keep the gaps between them, and are read back") {
  constexpr std::size_t count = 500;
  constexpr std::size_t size = 100;
  const std::size_t pitch = GENERATE(150U, 5000U, 70'000U);
  const scratch_directory folder;
  auto expected = pattern(1, count * pitch);
  put_file(folder / "a", expected);
  const opened file(folder / "a", O_RDWR);
  const buffer device = device_pattern(2, count * size);
  const auto values = contents(device);
  std::vector<cuferry::file_entry> entries;
  for (std::size_t i = 0; i < count; ++i) {
    entries.push_back({device.data() + i * size, i * pitch, size});
    std::copy_n(&values[i * size], size, &expected[i * pitch]);
  }
  GENERATE(true, false) ? cuferry::write_file(file.get(), entries)
                        : cuferry::write_file_async(file.get(), entries, {}).wait();
  CHECK((file_contents(folder / "a") == expected));
  for (const int flags : {0, O_DIRECT}) {
    evict(folder / "a");
    ::fcntl(file.get(), F_SETFL, flags);
    put_pattern(device.data(), device.size(), 3);
    cuferry::read_file(file.get(), entries);
    CHECK(holds_pattern(contents(device), 2));
  }
}
