// File calls that must fail.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>

#include "file_testing.hpp"

TEST_CASE("a missing file, a directory and a short file are named, and no byte moves") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const mirror device(memory::device, 1_MiB, 1);
  const auto read = [&](const fs::path& file, std::uint64_t offset = 0) {
    return [&, file, offset] { cuferry::read_file(file, device.at(0), 1_MiB, offset); };
  };
  const auto write = [&](const fs::path& file) {
    return [&, file] { write_as(call, file, device.actual); };
  };
  const fs::path missing = directory / "no such" / "file";
  const fs::path file = directory / "short";
  const fs::path loop = directory / "loop";
  put_file(file, pattern(2, 1_MiB));
  fs::create_symlink(loop, loop);
  check_fails(std::errc::no_such_file_or_directory, missing, read(missing));
  check_fails(std::errc::no_such_file_or_directory, missing, write(missing));
  check_fails(std::errc::no_such_file_or_directory, "", write(""));
  check_fails(std::errc::is_a_directory, directory.path(), read(directory.path()));
  check_fails(std::errc::is_a_directory, directory.path(), write(directory.path()));
  check_fails(std::errc::is_a_directory, directory / "new/", write(directory / "new/"));
  check_fails(std::errc::too_many_symbolic_link_levels, loop, write(loop));
  check_fails(std::errc::no_message_available, file, read(file, 1));
  CHECK_THROWS_WITH(read(file, 1)(), ContainsSubstring("1048577") && ContainsSubstring("1048576"));
  CHECK(device.first_wrong() == -1);
  CHECK(directory.file_count() == 2);
}

TEST_CASE("a file that shrinks while it is read is an error, not a signal") {
  const scratch_directory directory;
  const fs::path file = directory / "shrinking";
  put_file(file, pattern(1, 12_MiB));
  if (GENERATE(true, false)) evict(file);
  const buffer device(memory::device, 12_MiB);
  const auto how = cuferry::policy().with(test_engine(2_MiB));
  cuferry::file_options options;
  options.progress = [&](std::uint64_t, std::uint64_t) { fs::resize_file(file, 6_MiB + 1); };
  check_fails(std::errc::no_message_available, file,
              [&] { cuferry::read_file(file, device.data(), device.size(), 0, how, options); });
  CHECK(round_trips(form::async, 1_MiB, how));
}

TEST_CASE("without permission nothing is read, replaced or created") {
  const auto call = GENERATE(form::blocking, form::async);
  const buffer device = device_pattern(1, 1000);
  write_as(call, scratch_directory() / "warms the engine", device);
  const as_ordinary_user user;
  const scratch_directory directory;
  const fs::path file = directory / "protected";
  put_file(file, pattern(2, 1000));
  fs::permissions(file, fs::perms::none);
  check_fails(std::errc::permission_denied, file,
              [&] { cuferry::read_file(file, device.data(), 1000); });
  fs::permissions(file, fs::perms::owner_read);
  check_fails(std::errc::permission_denied, file, [&] { write_as(call, file, device); });
  fs::permissions(directory.path(), fs::perms::owner_read | fs::perms::owner_exec);
  check_fails(std::errc::permission_denied, directory / "new",
              [&] { write_as(call, directory / "new", device); });
  CHECK((file_contents(file) == pattern(2, 1000)));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("a file-size limit is an error, not a signal, and a file may reach it") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const fs::path file = directory / "limited";
  const buffer device = device_pattern(1, 9_MiB + 2);
  const buffer smaller = device_pattern(2, 9_MiB + 1);
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit lowered{smaller.size(), usual.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &lowered);
  CHECK_NOTHROW(write_as(call, file, smaller));
  check_fails(std::errc::file_too_large, file, [&] { write_as(call, file, device); });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  CHECK((file_contents(file) == pattern(2, smaller.size())));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("bad entries and descriptors are rejected before anything is written") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const fs::path file = directory / "kept";
  put_file(file, pattern(1, 100));
  const buffer device(memory::device, 4_KiB);
  const auto rejects = [&](const cuferry::file_ref& where, cuferry::file_entry second,
                           const char* cause) {
    const std::array entries{cuferry::file_entry{device.data(), 0, 10}, second};
    CHECK_THROWS_WITH(write_as(call, where, entries), ContainsSubstring(cause));
  };
  rejects(file, {nullptr, 10, 5}, "entry 1 is null");
  rejects(file, {device.data(), 9, 5}, "offsets 0 and 9 overlap");
  rejects(file, {device.data(), UINT64_MAX - 2, 5}, "past the largest possible file");
  rejects(file, {device.data(), 10, 64_MiB}, "its allocation ends after");
  rejects(file.string() + std::string(1, '\0') + "x", {}, "null byte");
  rejects(opened(file, O_WRONLY | O_APPEND).get(), {}, "O_APPEND");
  rejects(opened(file, O_RDONLY).get(), {}, "kept");
  rejects(-1, {}, "descriptor -1");
  const stream own;
  const graph captured(own.get(), [&] {
    CHECK_THROWS_AS(write_as(call, file, std::array{cuferry::file_entry{device.data(), 0, 9}}, own),
                    cuferry::error);
  });
  CHECK((file_contents(file) == pattern(1, 100)));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("a progress callback that saves to the same file gets an error instead of a hang") {
  const scratch_directory directory;
  cuferry::file_options options;
  options.progress = [&](std::uint64_t, std::uint64_t) {
    cuferry::write_file(directory / "file", "b", 1);
  };
  check_fails(std::errc::resource_deadlock_would_occur, directory / "file",
              [&] { cuferry::write_file(directory / "file", "a", 1, {}, options); });
}
