// What only a C caller can do. The C++ calls cover the rest, since they are made of these
// functions.

#include <cuferry/cuferry.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <string>
#include <thread>

#include "testing.hpp"

namespace {

std::string last_error() { return cuferry_last_error(); }

}  // namespace

TEST_CASE("C: null options and a null stream are the defaults") {
  const buffer device(memory::device, 3_MiB);
  const auto host = pattern(1, device.size());
  std::vector<std::byte> back(host.size());
  REQUIRE(cuferry_memcpy(device.data(), host.data(), host.size(), nullptr) == 0);
  cuferry_transfer* download = nullptr;
  REQUIRE(cuferry_copy(back.data(), device.data(), back.size(), nullptr, &download) == 0);
  CHECK(cuferry_transfer_wait(&download) == 0);
  CHECK(download == nullptr);
  CHECK(back == host);
  CHECK(cuferry_transfer_wait(&download) == 0);
  CHECK(cuferry_version() == CUFERRY_VERSION);
}

TEST_CASE("C: a transfer stays the caller's until it has ended, and then gives its report") {
  const buffer device(memory::device, 1_MiB);
  const auto host = pattern(1, device.size());
  held_stream held;
  cuferry_options options = cuferry_on(held.get());
  options.flags = GENERATE(0U, std::uint32_t{CUFERRY_TIMED});
  cuferry_transfer* upload = nullptr;
  REQUIRE(cuferry_copy(device.data(), host.data(), host.size(), &options, &upload) == 0);
  int ready = 1;
  CHECK(cuferry_transfer_ready(upload, &ready) == 0);
  CHECK(ready == 0);
  cuferry_report report{};
  CHECK(cuferry_transfer_wait_for(&upload, 0.001, &report, sizeof report) == 0);
  CHECK(cuferry_transfer_wait_for(&upload, std::nan(""), &report, sizeof report) == -EINVAL);
  REQUIRE(upload != nullptr);
  held.release();
  CHECK(cuferry_transfer_wait_for(&upload, INFINITY, &report, sizeof report) == 0);
  CHECK(upload == nullptr);
  CHECK(report.bytes == host.size());
  CHECK(report.staged == 1);
  CHECK((report.seconds >= 0) == (options.flags != 0));
}

TEST_CASE("C: each thread has its own last error") {
  char byte = 0;
  CHECK(cuferry_memcpy(nullptr, &byte, 1, nullptr) == -EINVAL);
  std::string others = "unread";
  std::thread([&] {
    others = last_error();
    cuferry_engine_prepare(nullptr);
  }).join();
  CHECK(others.empty());
  CHECK(last_error() ==
        "cuferry::memcpy: the destination is null, but the size is 1: Invalid argument");
  CHECK(error_from([] { cuferry::throw_on_error(-EINVAL); }).what() == last_error());
}

TEST_CASE("C: a message that is too long keeps its call and its cause") {
  const std::string path(100000, 'x');
  const cuferry_file file = cuferry_file_at(path.c_str());
  CHECK(cuferry_read_file(&file, nullptr, 0, nullptr) == -ENAMETOOLONG);
  CHECK_THAT(last_error(), Catch::Matchers::StartsWith("cuferry::read_file: ") &&
                               Catch::Matchers::EndsWith("File name too long"));
}

TEST_CASE("C: a later release's struct is taken unless it sets a member that this one lacks") {
  struct {
    cuferry_options known;
    std::uint64_t later;
  } options{cuferry_on(nullptr), 0};
  options.known.size = sizeof options;
  const char from = 7;
  char to = 0;
  CHECK(cuferry_copy(&to, &from, 1, &options.known, nullptr) == 0);
  CHECK(to == 7);

  options.later = 1;
  CHECK(cuferry_copy(&to, &from, 1, &options.known, nullptr) == -EINVAL);
  CHECK_THAT(last_error(), ContainsSubstring("this version of the library lacks"));
  options.known.size = 0;
  CHECK(cuferry_copy(&to, &from, 1, &options.known, nullptr) == -EINVAL);
  CHECK_THAT(last_error(), ContainsSubstring("sizeof"));
}

TEST_CASE("C: a result gets as many bytes as the caller's struct has") {
  const auto engine = test_engine();
  REQUIRE(round_trips(form::async, 4_MiB, cuferry::policy().with(engine)));
  std::array<cuferry_statistics, 2> room{};
  std::memset(room.data(), 0xff, sizeof room);
  REQUIRE(cuferry_engine_stats(engine.handle(), room.data(), sizeof(std::uint64_t)) == 0);
  CHECK(room[0].staged_copies == 2);
  CHECK(room[0].staged_bytes == UINT64_MAX);
  REQUIRE(cuferry_engine_stats(engine.handle(), room.data(), sizeof room) == 0);
  CHECK(room[0].staged_bytes == 8_MiB);
  CHECK(room[1].staged_copies == 0);
}

TEST_CASE("C: a null or unknown argument is an error that names it") {
  std::array<char, 16> bytes{};
  char* const to = bytes.data();
  const char* const from = to + 8;
  const auto refuses = [](cuferry_status status, const char* cause) {
    CHECK(status == -EINVAL);
    CHECK_THAT(last_error(), ContainsSubstring(cause));
  };
  refuses(cuferry_copy_batch(nullptr, 1, cudaMemcpyDefault, nullptr, nullptr), "`pieces` is null");
  refuses(cuferry_copy_strided(to, from, 1, nullptr, 1, nullptr, nullptr), "`dimensions` is null");
  refuses(cuferry_convert(to, 12, from, CUFERRY_INT8, 1, nullptr, nullptr), "12 is not a number");
  refuses(cuferry_convert(to, CUFERRY_INT8, from, -1, 1, nullptr, nullptr), "-1 is not a number");
  const cuferry_rows in_order{to, 1, nullptr, 0, 0};
  const cuferry_rows by_shorts{to + 4, 1, from, CUFERRY_INT16, 4};
  refuses(cuferry_copy_rows(&in_order, nullptr, 1, 1, nullptr, nullptr), "`src` is null");
  refuses(cuferry_copy_rows(&in_order, &by_shorts, 1, 1, nullptr, nullptr), "32- or 64-bit");
  refuses(cuferry_plan_run(nullptr, nullptr, nullptr), "`plan` is null");
  refuses(cuferry_download_chunks(from, 8, 1, nullptr, nullptr, nullptr), "`sink` is null");
  refuses(cuferry_upload_chunks(
              to, 8, 3, [](void*, void*, std::size_t) { return 0; }, nullptr, nullptr),
          "no whole number of elements");
  refuses(cuferry_write_file(nullptr, nullptr, 0, nullptr, nullptr), "`file` is null");
  refuses(cuferry_transfer_wait(nullptr), "`transfer` is null");
  refuses(cuferry_engine_create(nullptr, nullptr), "`made` is null");
  refuses(cuferry_engine_check(nullptr), "`engine` is null");
  refuses(cuferry_pinned_pool_free(nullptr, to), "`pool` is null");
  cuferry_host_buffer* made = nullptr;
  void* data = nullptr;
  refuses(cuferry_host_buffer_create(8, 3, &made, &data), "no power of two");

  cuferry_options options = cuferry_on(nullptr);
  const int wrong = GENERATE(0, 1, 2);
  if (wrong == 0) options.flags = 1U << 20;
  if (wrong == 1) options.route = 3;
  if (wrong == 2) options.priority = -2;
  auto* started = reinterpret_cast<cuferry_transfer*>(to);
  refuses(cuferry_copy(to, from, 1, &options, &started), "one of the options is unknown");
  CHECK(started == nullptr);
}

TEST_CASE("C: a callback cancels its call, and a cancelled save leaves the old file") {
  const scratch_directory directory;
  const std::string path = directory / "saved";
  put_file(path, pattern(2, 100));
  const buffer device = device_pattern(1, 1_MiB);
  const auto stop = [](void*, auto...) { return 1; };
  CHECK(cuferry_download_chunks(device.data(), device.size(), 1, stop, nullptr, nullptr) ==
        -ECANCELED);

  cuferry_file file = cuferry_file_at(path.c_str());
  file.progress = stop;
  const cuferry_file_entry entry{device.data(), 0, device.size()};
  CHECK(cuferry_write_file(&file, &entry, 1, nullptr, nullptr) == -ECANCELED);
  CHECK(file_contents(path) == pattern(2, 100));
}

TEST_CASE("C: an engine releases its handler's data once, when it ends or can't be made") {
  int released = 0;
  cuferry_config config = cuferry_default_config();
  config.on_error = [](void*, cuferry_status, const char*) {};
  config.user = &released;
  config.release_user = [](void* count) { ++*static_cast<int*>(count); };
  cuferry_engine* engine = nullptr;
  REQUIRE(cuferry_engine_create(&config, &engine) == 0);
  CHECK(released == 0);
  cuferry_engine_release(engine);
  CHECK(released == 1);

  config.staging_bytes = 1;
  CHECK(cuferry_engine_create(&config, &engine) == -EINVAL);
  CHECK(engine == nullptr);
  CHECK(released == 2);
}

TEST_CASE("C: a transfer keeps neither the caller's options nor the text of its name") {
  const scratch_directory directory;
  const std::string path = directory / "saved";
  const buffer device = device_pattern(1, 1_KiB);
  held_stream held;
  cuferry_transfer* save = nullptr;
  {
    std::string name = "a name that is too long to be stored inline";
    cuferry_options options = cuferry_on(held.get());
    options.call_name = name.c_str();
    const cuferry_file file = cuferry_file_at(path.c_str());
    const cuferry_file_entry entry{device.data(), 0, device.size()};
    REQUIRE(cuferry_write_file(&file, &entry, 1, &options, &save) == 0);
    name.assign(name.size(), '?');
  }
  std::filesystem::create_directory(path);  // A file can't take the place of that.
  held.release();
  CHECK(cuferry_transfer_wait(&save) == -EISDIR);
  CHECK(save == nullptr);
  CHECK_THAT(last_error(), ContainsSubstring("too long to be stored inline"));
}
