// The order of loads and saves that touch the same file.

#include <fcntl.h>

#include <array>
#include <atomic>
#include <functional>
#include <future>
#include <utility>

#include "file_testing.hpp"

namespace {

std::vector<std::byte> loaded(const cuferry::file_ref& file, std::size_t bytes,
                              const cuferry::policy& how = {}) {
  std::vector<std::byte> back(bytes);
  cuferry::read_file(file, back.data(), bytes, 0, how);
  return back;
}

/// Options whose progress callback runs `action` the first time only.
cuferry::file_options calling_once(std::function<void()> action) {
  return {false, [action = std::move(action)](std::uint64_t, std::uint64_t) mutable {
            if (action) std::exchange(action, nullptr)();
          }};
}

}  // namespace

TEST_CASE("a load follows an earlier save to its path, however either spells it") {
  const scratch_directory directory;
  const fs::path file = directory / "step";
  fs::create_symlink("step", directory / "latest");
  fs::create_directory_symlink(".", directory / "here");
  if (GENERATE(true, false)) put_file(file, pattern(2, 5000));
  const char* const spelling = GENERATE("step", "latest", "here/step");
  const buffer device = device_pattern(1, 5000);
  const held_stream slow(30ms);
  const stream other;
  const auto saving = cuferry::write_file_async(file, device.data(), 5000, slow);
  const auto how = cuferry::on(GENERATE(true, false) ? slow.get() : other.get());
  CHECK((loaded(directory / spelling, 5000, how) == pattern(1, 5000)));
}

TEST_CASE("a load follows an earlier save in place, which may lengthen the file") {
  const scratch_directory directory;
  put_file(directory / "step", pattern(2, GENERATE(0U, 5000U)));
  fs::create_hard_link(directory / "step", directory / "twin");
  const opened writable(directory / "step", O_WRONLY);
  const opened readable(directory / "step", O_RDONLY);
  const buffer device = device_pattern(1, 5000);
  const held_stream slow(30ms);
  const auto saving = cuferry::write_file_async(writable.get(), device.data(), 5000, slow);
  const auto file = GENERATE(true, false) ? cuferry::file_ref(directory / "twin") : readable.get();
  CHECK((loaded(file, 5000, stream()) == pattern(1, 5000)));
}

TEST_CASE("a load doesn't wait for saves that leave its bytes alone") {
  const scratch_directory directory;
  put_file(directory / "shards", pattern(2, 300));
  const opened file(directory / "shards", O_RDWR);
  const buffer device = device_pattern(1, 100);
  const std::array around{cuferry::file_entry{device.data(), 0, 100},
                          cuferry::file_entry{device.data(), 200, 100}};
  held_stream held;
  const auto in_place = cuferry::write_file_async(file.get(), around, held);
  const auto replacing = cuferry::write_file_async(directory / "shards", device.data(), 100, held);
  std::vector<std::byte> middle(100);
  cuferry::read_file(file.get(), middle.data(), 100, 100, stream());
  CHECK(held.holding());
  held.release();
  CHECK(middle.front() == pattern(2, 300)[100]);
}

TEST_CASE("a load that waits for a save leaves the staging memory to others") {
  const scratch_directory directory;
  const auto engine = test_engine(2_MiB);
  engine.prepare();
  const auto saved = pattern(1, 3_MiB);
  const buffer device = device_pattern(1, saved.size());
  const stream loads;
  const stream others;
  held_stream held;
  const auto saving = cuferry::write_file_async(directory / "step", device.data(), 3_MiB, held);
  auto loading = std::async(std::launch::async, [&] {
    return loaded(directory / "step", saved.size(), cuferry::on(loads).with(engine));
  });
  CHECK(loading.wait_for(200ms) == std::future_status::timeout);
  cuferry::write_file(directory / "other", device.data(), 3_MiB, cuferry::on(others).with(engine));
  CHECK(engine.stats().fallbacks == 0);
  held.release();
  CHECK((loading.get() == saved));
}

TEST_CASE("a save in place waits for a running load, and a save that replaces the file doesn't") {
  const bool in_place = GENERATE(true, false);
  const scratch_directory directory;
  const fs::path path = directory / "step";
  const auto old = pattern(2, 12_MiB);
  const auto next = pattern(1, old.size());
  put_file(path, old);
  const opened file(path, O_WRONLY);
  const stream other;
  std::future<void> saving;
  const auto options = calling_once([&] {
    saving = std::async(std::launch::async, [&] {
      cuferry::write_file(in_place ? file.get() : cuferry::file_ref(path), next.data(), next.size(),
                          other, {false});
    });
    CHECK((saving.wait_for(in_place ? 200ms : 20s) == std::future_status::timeout) == in_place);
  });
  std::vector<std::byte> back(old.size());
  cuferry::read_file(path, back.data(), back.size(), 0, cuferry::policy().with(test_engine(2_MiB)),
                     options);
  saving.get();
  CHECK((back == old));
  CHECK((file_contents(path) == next));
}

TEST_CASE("a save's progress callback may load the file that is being replaced") {
  const scratch_directory directory;
  const fs::path path = directory / "step";
  put_file(path, pattern(2, 100));
  std::vector<std::byte> seen;
  cuferry::write_file(path, "new", 3, {}, calling_once([&] { seen = loaded(path, 100); }));
  CHECK((seen == pattern(2, 100)));
}

TEST_CASE("a progress callback that touches bytes which its call has in use gets an error") {
  const scratch_directory directory;
  const fs::path path = directory / "step";
  put_file(path, pattern(2, 100));
  const opened file(path, O_RDWR);
  const auto load = [&] { loaded(path, 100); };
  const auto save = [&] { cuferry::write_file(file.get(), "b", 1); };
  std::vector<std::byte> back(100);
  check_fails(std::errc::resource_deadlock_would_occur, path,
              [&] { cuferry::read_file(path, back.data(), 100, 0, {}, calling_once(save)); });
  check_fails(std::errc::resource_deadlock_would_occur, path,
              [&] { cuferry::write_file(file.get(), "a", 1, {}, calling_once(load)); });
  CHECK_NOTHROW(cuferry::read_file(path, back.data(), 100, 0, {}, calling_once(load)));
}

TEST_CASE("of two progress callbacks that wait for each other's saves, one gets an error") {
  const bool loads = GENERATE(true, false);
  const scratch_directory directory;
  const std::array paths{directory / "first", directory / "second"};
  for (const fs::path& path : paths) put_file(path, pattern(2, 1));
  std::array<std::promise<void>, 2> inside;
  const std::array arrivals{inside[0].get_future(), inside[1].get_future()};
  std::atomic<int> refusals{0};
  CHECK(all_threads(2, [&](std::size_t own) {
    const auto options = calling_once([&] {
      inside[own].set_value();
      arrivals[1 - own].wait();
      if (loads) loaded(paths[1 - own], 1);
      if (!loads) cuferry::write_file(paths[1 - own], "b", 1);
    });
    try {
      cuferry::write_file(paths[own], "a", 1, {}, options);
      return true;
    } catch (const cuferry::error& thrown) {
      ++refusals;
      return thrown.code() == std::errc::resource_deadlock_would_occur;
    }
  }));
  CHECK(refusals == 1);
}
