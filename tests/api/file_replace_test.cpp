// What a save does to whatever its path leads to.

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "file_testing.hpp"

TEST_CASE("a save keeps the old file's permissions, and symbolic links to it") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const buffer device = device_pattern(1, 5000);
  fs::create_directory(directory / "inner");
  const fs::path target = directory / "inner" / std::string(255, 'x');
  fs::create_symlink(target.filename(), directory / "inner" / "near");
  fs::create_symlink("inner/near", directory / "far");

  const mode_t mask = ::umask(027);
  write_as(call, directory / "far", device);
  ::umask(mask);
  CHECK(fs::status(target).permissions() == static_cast<fs::perms>(0640));

  put_file(target, pattern(2, 9000));
  fs::permissions(target, static_cast<fs::perms>(0604));
  const bool given_away = ::chown(target.c_str(), 1234, 4321) == 0;
  write_as(call, directory / "far", device);
  CHECK(fs::is_symlink(directory / "far"));
  CHECK(fs::is_symlink(directory / "inner" / "near"));
  CHECK((file_contents(target) == pattern(1, 5000)));
  struct stat status{};
  ::stat(target.c_str(), &status);
  CHECK((status.st_mode & ALLPERMS) == 0604);
  CHECK((!given_away || (status.st_uid == 1234 && status.st_gid == 4321)));
}

TEST_CASE("a save keeps the old file's access control list") {
  const scratch_directory directory;
  const fs::path file = directory / "shared";
  put_file(file, {});
  // Version 2; then the owner may write, user 1234 and the mask may read, and the rest nothing.
  const std::array<std::uint32_t, 11> list{2,   0x60001, ~0U, 0x40002, 1234, 0x4,
                                           ~0U, 0x40010, ~0U, 0x20,    ~0U};
  constexpr const char* name = "system.posix_acl_access";
  if (::setxattr(file.c_str(), name, list.data(), sizeof list, 0) != 0) return;
  cuferry::write_file(file, "new", 3);
  std::array<std::uint32_t, 11> kept{};
  ::getxattr(file.c_str(), name, kept.data(), sizeof kept);
  CHECK(kept == list);
}

TEST_CASE("a save keeps the set-ID bits only if it keeps the owner and the group") {
  const scratch_directory directory;
  const fs::path file = directory / "program";
  const auto mode_after_save = [&](bool privileged) {
    fs::permissions(file, static_cast<fs::perms>(06777));
    std::optional<as_ordinary_user> user;
    if (!privileged) user.emplace();
    cuferry::write_file(file, "new", 3);
    return fs::status(file).permissions();
  };
  put_file(file, {});
  CHECK(mode_after_save(true) == static_cast<fs::perms>(06777));

  fs::permissions(directory.path(), fs::perms::all);
  // The ordinary user's own number is 65534, and it shares this process's group.
  const auto [owner, group] =
      GENERATE(std::pair<uid_t, gid_t>{1234, ::getegid()}, std::pair<uid_t, gid_t>{65534, 4321});
  if (::chown(file.c_str(), owner, group) != 0) SKIP("Only root can give a file away.");
  CHECK(mode_after_save(true) == static_cast<fs::perms>(06777));
  CHECK(mode_after_save(false) == static_cast<fs::perms>(0777));
}

TEST_CASE("a save keeps the old file's extended attributes, but not its capabilities") {
  const scratch_directory directory;
  const fs::path file = directory / "labelled";
  put_file(file, {});
  if (::setxattr(file.c_str(), "user.run", "17", 2, 0) != 0) SKIP("There are no attributes here.");
  REQUIRE(::setxattr(file.c_str(), "user.empty", "", 0, 0) == 0);
  // Revision 2, with one capability permitted. Only root can set it.
  const std::array<std::uint32_t, 5> capabilities{0x02000000, 1, 0, 0, 0};
  ::setxattr(file.c_str(), "security.capability", capabilities.data(), sizeof capabilities, 0);

  write_as(GENERATE(form::blocking, form::async), file, device_pattern(1, 100));
  std::array<char, 8> value{};
  CHECK(::getxattr(file.c_str(), "user.run", value.data(), value.size()) == 2);
  CHECK(std::string(value.data()) == "17");
  CHECK(::getxattr(file.c_str(), "user.empty", nullptr, 0) == 0);
  CHECK(::getxattr(file.c_str(), "security.capability", nullptr, 0) == -1);
}

TEST_CASE("a save onto a mounted file is refused before it writes, and a descriptor works") {
  const scratch_directory directory;
  const fs::path outside = directory / "outside";
  const fs::path inside = directory / "inside";
  put_file(outside, pattern(2, 100));
  put_file(inside, {});
  bool wrote = false;
  const cuferry::file_options options{true, [&](std::uint64_t, std::uint64_t) { wrote = true; }};
  // The mount is in a namespace that only this new thread has, and that ends with it.
  const auto refusal =
      std::async(std::launch::async, [&]() -> std::optional<cuferry::error> {
        if (::unshare(CLONE_NEWNS) != 0 ||
            ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
            ::mount(outside.c_str(), inside.c_str(), nullptr, MS_BIND, nullptr) != 0) {
          return std::nullopt;
        }
        cuferry::write_file(opened(inside, O_WRONLY).get(), pattern(1, 100).data(), 100);
        return error_from([&] { cuferry::write_file(inside, "new", 3, {}, options); });
      }).get();
  if (!refusal) SKIP("Mounts are forbidden here.");
  const cuferry::error thrown = refusal.value_or(cuferry::error(std::error_code()));
  CHECK(thrown.code() == std::errc::device_or_resource_busy);
  CHECK_THAT(thrown.what(), ContainsSubstring(inside.string()) &&
                                ContainsSubstring("can't be replaced atomically") &&
                                ContainsSubstring("mount its directory"));
  CHECK_FALSE(wrote);
  CHECK((file_contents(outside) == pattern(1, 100)));
  CHECK(directory.file_count() == 2);
}

TEST_CASE("a path to something other than a file is never replaced") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const fs::path pipe = directory / "pipe";
  const buffer device = device_pattern(1, 1000);
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  check_fails(std::errc::invalid_seek, pipe,
              [&] { cuferry::read_file(pipe, device.data(), 1000); });
  check_fails(std::errc::no_such_device_or_address, pipe, [&] { write_as(call, pipe, device); });
  CHECK(fs::is_fifo(pipe));
}

TEST_CASE("a save is never written in place, however it races with other saves") {
  const scratch_directory directory;
  const fs::path file = directory / "contended";
  const auto whole = pattern(1, 200);
  const auto other = pattern(2, 100);
  put_file(file, whole);
  std::atomic<bool> over{false};
  auto renaming = std::async(std::launch::async, [&] {
    while (!over) {
      put_file(directory / "next", whole);
      fs::rename(directory / "next", file);
    }
  });
  cuferry::file_options cancelled{false};
  bool intact = true;
  cancelled.progress = [&](std::uint64_t, std::uint64_t) {
    intact = intact && file_contents(file) == whole;
    throw std::logic_error("cancelled");
  };
  for (int i = 0; i < 1000; ++i) {
    CHECK_THROWS_AS(cuferry::write_file(file, other.data(), 100, {}, cancelled), std::logic_error);
  }
  over = true;
  renaming.get();
  CHECK(intact);
}

TEST_CASE("a path to a file without a name is written in place") {
  const scratch_directory directory;
  const opened file(directory / "gone", O_RDWR | O_CREAT);
  fs::remove(directory / "gone");
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
  cuferry::write_file(path, pattern(1, 100).data(), 100);
  CHECK((file_contents(path) == pattern(1, 100)));
  CHECK(directory.file_count() == 0);
}
