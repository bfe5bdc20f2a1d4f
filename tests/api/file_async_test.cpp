#include <fcntl.h>

#include <array>

#include "testing.hpp"

namespace {

cuferry::engine engine_with_budget(std::size_t bytes) {
  cuferry::config settings;
  settings.workers = 3;
  settings.staging_bytes = 8_MiB;
  settings.file_buffer_bytes = bytes;
  return cuferry::engine(settings);
}

}  // namespace

TEST_CASE("a checkpoint holds what the stream had there, whatever later work overwrites") {
  const scratch_directory directory;
  constexpr std::size_t count = 100;
  constexpr std::size_t each = 100'001;
  const buffer device(memory::device, count * each);
  const auto weights = pattern(1, device.size());
  std::vector<std::byte> header(1000);
  const auto engine = engine_with_budget(64_MiB);
  engine.prepare();

  held_stream held;
  const auto how = cuferry::on(held).with(engine);
  cuferry::copy_async(weights, device, how).detach();
  enqueue_on_host(held.get(), [&] { fill_pattern(header, 2); });
  std::vector<cuferry::const_file_entry> entries{{header.data(), 0, header.size()}};
  for (std::size_t i = 0; i < count; ++i) {
    entries.push_back({device.data() + i * each, header.size() + i * each, each});
  }
  auto saving = cuferry::write_file_async(directory / "step", entries, how);
  entries.clear();
  cuda_try(cudaMemsetAsync(device.data(), 0, device.size(), held.get()));
  enqueue_on_host(held.get(), [&] { fill_pattern(header, 3); });
  CHECK(held.holding());
  CHECK_FALSE(saving.wait_for(2ms));
  CHECK_FALSE(saving.ready());
  CHECK(directory.file_count() == 0);

  held.release();
  saving.wait();
  cuda_try(cudaStreamSynchronize(held.get()));
  const auto saved = file_contents(directory / "step");
  REQUIRE(saved.size() == header.size() + device.size());
  CHECK(holds_pattern(saved.data(), header.size(), 2));
  CHECK(holds_pattern(saved.data() + header.size(), device.size(), 1));
}

TEST_CASE("a checkpoint larger than its budget is whole, and a handle waits even if detached") {
  const scratch_directory directory;
  const buffer device = device_pattern(1, 9_MiB + 5);
  const stream own;
  auto saving = cuferry::write_file_async(directory / "step", device.data(), device.size(),
                                          cuferry::on(own).with(engine_with_budget(1_MiB)));
  cuda_try(cudaMemsetAsync(device.data(), 0, device.size(), own.get()));
  if (GENERATE(true, false)) {
    saving.detach();
  } else {
    saving = {};
  }
  CHECK((file_contents(directory / "step") == pattern(1, device.size())));
}

TEST_CASE("a held stream's checkpoint takes the budget, but holds up no other stream's") {
  const scratch_directory directory;
  const buffer device = device_pattern(1, 4_MiB);
  const auto engine = engine_with_budget(4_MiB);
  engine.prepare();
  held_stream held;
  auto first = cuferry::write_file_async(directory / "first", device.data(), device.size(),
                                         cuferry::on(held).with(engine));
  const stream other;
  cuferry::write_file_async(directory / "second", device.data(), device.size(),
                            cuferry::on(other).with(engine))
      .wait();
  CHECK(held.holding());
  held.release();
  first.wait();
  CHECK((file_contents(directory / "first") == pattern(1, device.size())));
  CHECK((file_contents(directory / "second") == pattern(1, device.size())));
}

TEST_CASE("saves to one file take effect in the order of their calls") {
  const scratch_directory directory;
  const auto path = directory / "latest";
  const opened descriptor(path, O_WRONLY | O_CREAT);
  const bool by_path = GENERATE(true, false);
  const auto name = [&](const std::filesystem::path& spelling) {
    return by_path ? cuferry::file_ref(spelling) : descriptor.get();
  };
  const std::array steps{device_pattern(1, 5000), device_pattern(2, 5000), device_pattern(3, 5000)};
  const held_stream slow(30ms);
  const stream fast;
  auto first = cuferry::write_file_async(name(path), steps[0].data(), 5000, slow);
  auto second =
      cuferry::write_file_async(name(directory / "./latest"), steps[1].data(), 5000, fast);
  const bool blocking_too = GENERATE(true, false);
  if (blocking_too) cuferry::write_file(name(path), steps[2].data(), 5000, fast);
  second.wait();
  first.wait();
  CHECK((file_contents(path) == pattern(blocking_too ? 3 : 2, 5000)));
}

TEST_CASE("a checkpoint's path is resolved during the call") {
  const scratch_directory directory;
  const buffer device = device_pattern(1, 100);
  const auto before = std::filesystem::current_path();
  held_stream held;
  std::filesystem::current_path(directory.path());
  auto saving = cuferry::write_file_async("relative", device.data(), device.size(), held);
  std::filesystem::current_path(before);
  held.release();
  saving.wait();
  CHECK((file_contents(directory / "relative") == pattern(1, 100)));
}

TEST_CASE("an empty checkpoint is an empty file, and a checkpoint takes no progress callback") {
  const scratch_directory directory;
  put_file(directory / "step", pattern(1, 10));
  cuferry::write_file_async(directory / "step", nullptr, 0, {}).wait();
  CHECK(file_contents(directory / "step").empty());
  const cuferry::file_options options{true, [](std::uint64_t, std::uint64_t) {}};
  CHECK_THROWS_WITH(cuferry::write_file_async(directory / "step", "x", 1, {}, options),
                    ContainsSubstring("only the blocking calls"));
  CHECK_THROWS_WITH(engine_with_budget(1000), ContainsSubstring("file_buffer_bytes"));
}

TEST_CASE("a checkpoint's descriptor may be closed, and its number reused") {
  const scratch_directory directory;
  const buffer device = device_pattern(1, 5000);
  held_stream held;
  auto saving = cuferry::write_file_async(opened(directory / "step", O_WRONLY | O_CREAT).get(),
                                          device.data(), device.size(), held);
  const opened unrelated(directory / "log", O_WRONLY | O_CREAT);
  held.release();
  saving.wait();
  CHECK((file_contents(directory / "step") == pattern(1, 5000)));
  CHECK(file_contents(directory / "log").empty());
}

TEST_CASE("shards of one descriptor don't wait for each other") {
  const scratch_directory directory;
  const opened file(directory / "shards", O_WRONLY | O_CREAT);
  const buffer device = device_pattern(1, 200);
  const cuferry::file_entry head{device.data(), 0, 100};
  const cuferry::file_entry tail{device.data() + 100, 100, 100};
  held_stream held;
  auto first = cuferry::write_file_async(file.get(), {head}, held);
  cuferry::write_file(file.get(), {tail}, stream());
  CHECK(held.holding());
  held.release();
  first.wait();
  CHECK((file_contents(directory / "shards") == pattern(1, 200)));
}

TEST_CASE("a checkpoint keeps the permissions that the old file has last") {
  const scratch_directory directory;
  const auto path = directory / "step";
  const buffer device(memory::device, 100);
  put_file(path, {});
  held_stream held;
  auto saving = cuferry::write_file_async(path, device.data(), device.size(), held);
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  held.release();
  saving.wait();
  CHECK(std::filesystem::status(path).permissions() == std::filesystem::perms::owner_all);
}

TEST_CASE("with 64 checkpoints pending, the next call waits for its own") {
  const scratch_directory directory;
  const buffer device = device_pattern(1, 100);
  const auto engine = engine_with_budget(64_MiB);
  engine.prepare();
  const auto save = [&](std::size_t number, const cuferry::policy& where) {
    return cuferry::write_file_async(directory / std::to_string(number), device.data(), 100,
                                     where.with(engine), {false});
  };
  std::vector<cuferry::transfer> pending(64);
  const held_stream held;
  for (std::size_t i = 0; i < pending.size(); ++i) pending[i] = save(i, held);
  const stream other;
  const auto last = save(64, other);
  CHECK(directory.file_count() == 1);
  CHECK(held.holding());
}

TEST_CASE("a save through pages that an earlier one used has zeros between its entries") {
  const scratch_directory directory;
  const buffer device = device_pattern(1, 8_MiB);
  cuferry::write_file_async(directory / "dense", device.data(), device.size(), {}).wait();
  cuferry::write_file_async(directory / "gaps",
                            {{device.data(), 0, 1_MiB}, {device.data(), 1_MiB + 1000, 4_MiB}}, {})
      .wait();
  const auto saved = file_contents(directory / "gaps");
  CHECK(std::count(&saved[1_MiB], &saved[1_MiB + 1000], std::byte{}) == 1000);
}
